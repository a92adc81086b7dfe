"""A model's arguments: `Settings`, whose fields know their meaning and limits, and `Parts`."""

import difflib
from collections.abc import Collection, Mapping, Sequence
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
            kind, allowed = type(one.default), one.metadata["allowed"]
            value = getattr(self, one.name)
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


def parse_settings(assignments: Sequence[str]) -> dict[str, str]:
    """From texts of the form NAME=VALUE."""
    settings = {}
    for assignment in assignments:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"a setting is given as NAME=VALUE, not {assignment!r}")
        if name in ("observe", "horizon", "seed", "preset"):
            raise InputError(f"{name} is not a setting; give it as --{name}")
        settings[name.replace("-", "_")] = value
    return settings


class Parts(dict[str, type]):
    """Classes of the user's own that take the place of a model's parts, as in {"cell": MyCell}.

    A model file holds no code, so it keeps the names of those classes, and opens only with them.
    """

    @classmethod
    def of(cls, given: Mapping[str, type] | None, model: str, offered: Collection[str]) -> "Parts":
        """The argument `parts`, checked against those that the model has."""
        if not isinstance(given, Mapping | None):
            raise InputError('parts must be a dictionary, as in parts={"cell": MyCell}')
        for name, kind in (given or {}).items():
            if name not in offered:
                others = f"its parts are {', '.join(offered)}" if offered else "it has none"
                raise InputError(f"{model} has no part called {name!r}; {others}")
            methods = (getattr(kind, method, None) for method in ("forward", "backward"))
            if not isinstance(kind, type) or not all(map(callable, methods)):
                raise InputError(
                    f"the part {name!r} must be a class with forward and backward, not {kind!r}; "
                    "give the class itself, and the model makes it"
                )
        # scikit-learn's `clone` wants back the very object that it gave.
        return given if isinstance(given, cls) else cls(given or {})

    def names(self) -> dict[str, str]:
        return {name: self[name].__name__ for name in sorted(self)}

    def require(self, names: Mapping[str, str]) -> None:
        """Refuse weights that were trained with parts of other `names`."""
        if names != self.names():
            raise InputError(
                f"it was trained with {_shown(names)}, but was given {_shown(self.names())}; "
                + ("give it the same parts, from Python" if names else "leave parts out")
            )

    def __repr__(self) -> str:
        return _shown(self.names()).removeprefix("parts=") if self else "{}"


def _shown(names: Mapping[str, str]) -> str:
    listed = ", ".join(f'"{name}": {kind}' for name, kind in names.items())
    return f"parts={{{listed}}}" if names else "no parts of your own"


# The settings that every trained model has.


@dataclass(frozen=True)
class TrainingSettings(Settings):
    batch: int = setting(64, "examples in each gradient step", 1, 65_536)
    epochs: int = setting(0, "passes over the examples; 0 chooses from the data's size", 0, 10**7)
    optimiser: str = setting("adam", "Adam, or SGD with momentum", "adam", "sgd")
    learning_rate: float = setting(5e-3, "the learning rate at its highest", 0, 1e30)
    schedule: str = setting("cosine", "warm up and then decay, or hold", "cosine", "constant")
    momentum: float = setting(0.9, "SGD's momentum, and Adam's β₁", 0, 0.9999)
    weight_decay: float = setting(0.0, "each step shrinks weights by this times the rate", 0, 100)
    clip: float = setting(1.0, "the greatest length of a gradient; 0 for no limit", 0, 1e30)
    average: float = setting(0.1, "the latest share of steps that weights are averaged over", 0, 1)
    holdout: float = setting(0.1, "the latest share of the data kept for validation", 0, 0.9)
    dtype: str = setting("float32", "float32 for work, float64 for checks", "float32", "float64")
