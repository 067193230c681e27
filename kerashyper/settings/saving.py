"""Parameters and settings as JSON."""

from dataclasses import asdict
from typing import Any

import numpy as np

from kerashyper.runtime.archive import Json
from kerashyper.settings.presets import Preset
from kerashyper.settings.schedules import Schedule


def to_json(values: dict[str, Any]) -> Json:
    def plain(value: object) -> object:
        if isinstance(value, Preset):
            return {"kerashyper.Preset": {"name": value.name, **to_json(value.changes)}}
        if isinstance(value, Schedule):
            return {"kerashyper.Schedule": asdict(value)}
        return value.item() if isinstance(value, np.generic) else value

    return {name: plain(value) for name, value in values.items()}


def from_json(values: Json) -> dict[str, Any]:
    def revived(value: object) -> object:
        match value:
            case {"kerashyper.Preset": arguments}:
                return Preset(**from_json(arguments))
            case {"kerashyper.Schedule": arguments}:
                return Schedule(**arguments)
        return value

    return {name: revived(value) for name, value in values.items()}
