"""Write settings.md from the models' Settings: `python docs/make_settings.py`."""

from dataclasses import fields
from pathlib import Path

from tmnlite.models import MODELS, Forecaster, create

PAGE = Path(__file__).with_name("settings.md")
OPENING = """# Settings

Give a setting as `--set hidden=64` to `tmnlite train`, or as a keyword in Python:
`tmnlite.TMN(observe=8, horizon=12, hidden=64)`. A preset, `--preset paper` or `preset="paper"`,
changes several at once, and a setting that you give wins over it. A model's file keeps them all.

`python docs/make_settings.py` writes this page from the code.
"""


def text(value):
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return value or "(none)"
    return f"{value:,}" if isinstance(value, int) else f"{value:g}"


def table(settings):
    lines = ["| setting | default | allowed | meaning |", "|---|---|---|---|"]
    for one in settings:
        limits = [text(limit) for limit in one.metadata["allowed"]]
        allowed = {bool: "true, false", str: ", ".join(limits) or "text"}
        row = [text(one.default), allowed.get(type(one.default), " to ".join(limits))]
        lines.append(f"| `{one.name}` | {' | '.join(row)} | {one.metadata['meaning']} |")
    return "\n".join(lines) + "\n"


def page():
    common = {one.name: one for one in fields(Forecaster.Settings)}
    parts = [OPENING, "## Every model\n", table(common.values())]
    parts.append("Each model's table below adds to this one, or changes a default in it.\n")
    for name in MODELS:
        model = create(name, observe=2, horizon=1)
        own = [
            one
            for one in fields(model.settings)
            if one.name not in common or table([one]) != table([common[one.name]])
        ]
        parts += [f"## {name}\n", table(own) if own else "It has no settings of its own.\n"]
        for preset, values in model.presets.items():
            changes = " ".join(
                f"{key}={text(value).replace(',', '')}" for key, value in values.items()
            )
            parts.append(f"Preset `{preset}`: `{changes}`\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
