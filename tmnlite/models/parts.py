"""Classes of the user's own that take the place of a model's parts, as in {"cell": MyCell}.

A model file holds no code, so it keeps the names of those classes, and opens only with them.
"""

from collections.abc import Collection, Mapping

from tmnlite.errors import InputError


class Parts(dict[str, type]):
    """The class for each part that is replaced."""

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
