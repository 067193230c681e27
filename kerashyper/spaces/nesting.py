"""Spaces within `Dict` and `Tuple` spaces, by the paths that lead to them."""

from collections.abc import Iterator
from typing import Any

from gymnasium import Space, spaces

from kerashyper.spaces.config import is_text

Path = tuple[str | int, ...]


def leaves_of(space: Space, what: str, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """`what` is "observation" or "action". Only an observation may hold text."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves_of(child, what, (*path, key))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) or (
        what == "observation" and is_text(space)
    ):
        yield path, space
    else:
        raise ValueError(
            f"{name_of(what, path)} has a {type(space).__name__} space, which is not supported. {what.title()}s may "
            "be Box, Discrete, MultiDiscrete or MultiBinary, in any nesting of Dict and Tuple."
        )


def name_of(what: str, path: Path) -> str:
    return f"The {what}" + "".join(f"[{key!r}]" for key in path)
