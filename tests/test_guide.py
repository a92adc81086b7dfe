"""The guide's examples run, and the reference names every option."""

import re
import shlex
from pathlib import Path

from tmnlite.cli import arguments, main

DOCS = Path(__file__).parents[1] / "docs"


def test_the_guides_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (DOCS / "guide.md").read_text("utf-8")
    text = re.sub(r"(minutes[ =])0\.1", r"\g<1>0.002", text)
    text = re.sub(r"--count \d+", "--count 20", text)
    blocks, names = re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL), {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                assert main(shlex.split(line)[1:]) == 0
    assert len(names["forecast"]) and (tmp_path / "next.csv").exists()


def test_the_reference_names_every_option():
    options, reference = Path(arguments.__file__), DOCS / "commands.md"
    found = (
        set(re.findall(r"--[a-z][a-z-]+", one.read_text("utf-8"))) for one in (options, reference)
    )
    assert next(found) - {"--help", "--version"} == next(found)
