"""Write settings.md from the models' Settings: `python docs/make_settings.py`."""

from collections import defaultdict
from dataclasses import fields
from pathlib import Path

from tmnlite.models import MODELS, create

PAGE = Path(__file__).with_name("settings.md")
OPENING = """# Settings

Give a setting as `--set hidden=64` to `tmnlite train`, or as a keyword in Python.
A [preset](#presets) changes several at once, and a setting that you give wins over it.
Each stands once below, under the models that share it, as `name=default` (what is allowed).
`python docs/make_settings.py` writes this page.
"""
UNLIMITED = 1e30


def text(value):
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def allowed(setting):
    limits = setting.metadata["allowed"]
    if isinstance(setting.default, bool):
        return "true/false"
    if isinstance(setting.default, str):
        return "/".join(limits) or "text"
    return f"from {text(limits[0])}" if limits[1] >= UNLIMITED else " to ".join(map(text, limits))


def line(name, limits, meaning, by_model):
    """One setting with its commonest default, and then each other with the models that have it."""
    models = defaultdict(list)
    for model, default in by_model.items():
        models[text(default)].append(model)
    usual, *others = sorted(models, key=lambda default: -len(models[default]))
    exceptions = "".join(f"; {one} for {' and '.join(models[one])}" for one in others)
    return f"- `{name}={usual}` ({limits}): {meaning}{exceptions}"


def page():
    rows, presets = defaultdict(dict), []
    for name in MODELS:
        model = create(name, observe=2, horizon=1)
        for one in fields(model.settings):
            rows[one.name, allowed(one), one.metadata["meaning"]][name] = one.default
        for preset, values in model.presets.items():
            changes = (f"{key}={text(value)}" for key, value in values.items())
            presets.append(f"- {name}, `{preset}`: `{' '.join(changes)}`")

    sections = defaultdict(list)
    for row, by_model in rows.items():
        sections[tuple(by_model)].append(line(*row, by_model))
    order = list(MODELS)
    parts = [OPENING]
    for models in sorted(sections, key=lambda names: (order.index(names[0]), -len(names))):
        title = "Every model" if len(models) == len(MODELS) else ", ".join(models)
        parts += [f"## {title}\n", "\n".join(sections[models]) + "\n"]
    return "\n".join([*parts, "## Presets\n", "\n".join(presets) + "\n"])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
