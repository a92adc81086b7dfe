"""Motion forecasts on a CPU, with every backward pass written by hand."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

__version__ = "0.5.1"


def _on_first_use(homes: dict[str, str]) -> tuple[list[str], Callable[[str], Any], Any]:
    """A package's `__all__`, `__getattr__` and `__dir__`, from its public names in each module.

    A module is imported only when it is needed, so that `tmnlite --help` waits for none of them.
    """
    home = {name: module for module, names in homes.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in home:
            raise AttributeError(f"this package has no attribute {name!r}")
        module = import_module(f"tmnlite.{home[name]}")
        return module if name == home[name] else getattr(module, name)

    return list(home), find, home.keys


_HOMES = {
    "errors": "InputError",
    "data.tracks": "Tracks read",
    "evaluation.scoring": "evaluate",
    "evaluation.comparison": "compare",
    "models.storage": "load",
    "precedent.model": "Precedent pretrained",
    "tmn.model": "TMN LSTM",
    "locs.model": "LoCS",
    "baselines.tree_locs": "TreeLoCS",
    **{package: package for package in ("check", "layers", "memory", "models", "plots")},
}
__all__, __getattr__, __dir__ = _on_first_use(_HOMES)
