"""Names for a network's weights that are the same in every process, as Keras's own `dense_7` are not."""

import re
from collections import Counter

import keras

from kerashyper.networks.convolution import Convolutions
from kerashyper.networks.q_network import QNetwork
from kerashyper.networks.torsos import Torso


def named_weights(network: QNetwork) -> dict[str, keras.Variable]:
    """Each weight by the attributes that lead to it, such as `torso/last/kernel`. Saved files depend on these.

    Within any other layer, such as the user's model, it has its own name, with a number if that repeats.
    """
    found: dict[int, tuple[str, keras.Variable]] = {}

    def walk(value: object, path: str) -> None:
        if isinstance(value, keras.Variable):
            found.setdefault(id(value), (path, value))
        elif isinstance(value, list | tuple):
            for position, item in enumerate(value):
                walk(item, f"{path}/{position}")
        elif isinstance(value, keras.Layer):
            if isinstance(value, QNetwork | Torso | Convolutions):
                for name in sorted(set(dir(value)) - set(dir(type(value)))):
                    if not name.startswith("_"):
                        walk(getattr(value, name, None), f"{path}/{name}")
            counts: Counter[str] = Counter()
            for weight in (weight for weight in value.weights if id(weight) not in found):
                name = re.sub(r"\W|_\d+$", "", weight.name)
                walk(weight, f"{path}/{name}.{counts[name]}" if counts[name] else f"{path}/{name}")
                counts[name] += 1

    walk(network, "")
    return {path.removeprefix("/"): variable for path, variable in found.values()}
