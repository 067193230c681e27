"""A pickle names each class by its module, so the modules that have moved also answer to their former names."""

import sys
from importlib import import_module
from typing import NamedTuple

MOVED = {
    "classification": "nn.classification",
    "envs.attributes": "migrations.modules",
    "envs.labels": "spaces.labels",
    "estimates": "tables.estimates",
    "layers": "nn.layers",
    "losses": "nn.losses",
    "priors": "nn.fourier",
    "schedules": "settings.schedules",
    "supervised": "nn.supervised",
}


class Attribute(NamedTuple):
    """The pickle of an agent with an env instance may hold these. Nothing reads them."""

    digest: str
    overrides_class: bool = False


def register_former_names() -> None:
    for former, present in MOVED.items():
        sys.modules[f"kerashyper.{former}"] = import_module(f"kerashyper.{present}")
