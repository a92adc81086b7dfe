"""Settings: frozen dataclasses whose fields know their meaning and their limits."""

import difflib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from tmnlite.errors import InputError

TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def setting(default: Any, meaning: str, *allowed: Any) -> Any:
    """A field with the type of `default`. `allowed` is a number's least and most, or the words."""
    return field(default=default, metadata={"meaning": meaning, "allowed": allowed})


def number(name: str, value: Any, kind: type, least: float, most: float) -> Any:
    """`value`, which may be text, as an int or a float from `least` to `most`."""
    try:
        if not isinstance(value, bool) and least <= float(value) <= most:
            result = kind(value)
            if float(result) == float(value):
                return result
    except (TypeError, ValueError, OverflowError):
        pass
    wanted = "a whole number" if kind is int else "a number"
    raise InputError(f"{name} must be {wanted} from {least:,} to {most:,}, not {value!r}")


def choice(name: str, value: Any, allowed: Any) -> Any:
    """`value`, which must be one of the words `allowed`."""
    if isinstance(value, str) and value in allowed:
        return value
    close = difflib.get_close_matches(str(value), allowed, 1, 0.7)
    remedy = (
        f"did you mean {close[0]}?" if close else f"choose from: {', '.join(allowed) or 'none'}"
    )
    raise InputError(f"unknown {name} {value!r}; {remedy}")


@dataclass(frozen=True)
class Settings:
    """Values may be given as text, as on the command line. Each is converted and checked."""

    def __post_init__(self) -> None:
        for one in fields(self):
            kind, allowed, value = (
                type(one.default),
                one.metadata["allowed"],
                getattr(self, one.name),
            )
            if kind is bool:
                value = TRUTH[choice(f"value of {one.name}", str(value).lower(), TRUTH)]
            elif kind is str:
                value = choice(one.name, value, allowed) if allowed else str(value)
            else:
                value = number(one.name, value, kind, *allowed)
            object.__setattr__(self, one.name, value)

    def apart_from(self, other: "Settings") -> dict[str, Any]:
        """The values that differ from those of `other`."""
        return {name: x for name, x in asdict(self).items() if x != getattr(other, name)}

    def filled_from(self, values: Mapping[str, Any]) -> Self:
        """These settings, with `values` in place of those that were left at their defaults."""
        return self.of({**values, **self.apart_from(type(self)())})

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """The defaults, changed by `values`."""
        names = [one.name for one in fields(cls)]
        return cls(**{choice("setting", name, names): value for name, value in values.items()})
