"""The manual's snippets run, its links hold, and its references match the code."""

import inspect
import re
import runpy
import shlex
from pathlib import Path

import pytest
from scenes import walkers

import tmnlite
from tmnlite.cli import arguments, main
from tmnlite.data import simulators
from tmnlite.data.forecast import Forecast
from tmnlite.models import Forecaster
from tmnlite.models.stream import Stream

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(DOCS.glob("*.md"))]
MEASUREMENTS = ("results.md", "performance.md")  # their commands need real data, and minutes
QUOTED = "# tmnlite/"  # a Python block that opens with a file's path quotes that file


def read(page):
    return page.read_text("utf-8")


def short(page):
    return page.relative_to(ROOT).as_posix()


def snippets(page):
    """Python blocks, and each tmnlite command of the shell blocks."""
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", read(page), re.DOTALL):
        if language == "python":
            yield from [] if code.startswith(QUOTED) else [(language, code)]
        elif page.name not in MEASUREMENTS:
            lines = code.replace("\\\n", " ").splitlines()
            yield from ((language, line) for line in lines if line.startswith("tmnlite "))


@pytest.fixture
def hurried(monkeypatch, tmp_path):
    """An empty folder, little simulated data, and a tenth of a second for each training."""
    fit, simulate = Forecaster.fit, simulators.simulate

    def fit_briefly(*args, **options):
        return fit(*args, **options | {"minutes": 0.002})

    def simulate_few(name, count=None, seed=0):
        return simulate(name, min(count or 20, 20), seed)

    monkeypatch.setattr(Forecaster, "fit", fit_briefly)
    monkeypatch.setattr(simulators, "simulate", simulate_few)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if any(snippets(page))], ids=short)
def test_the_snippets_run(page, hurried):
    names = {}
    if page.name == "formats.md":  # it speaks of the reader's own data
        names = {"tmnlite": tmnlite}
        walkers().set_axis(["tick", "id", "east", "north"], axis=1).to_csv(
            "walkers.csv", index=False
        )
    for language, code in snippets(page):
        if language == "python":
            exec(code, names)
        else:
            assert main(shlex.split(code, comments=True)[1:]) == 0, code


@pytest.mark.parametrize("page", [page for page in PAGES if QUOTED in read(page)], ids=short)
def test_quoted_lines_are_the_librarys_own_and_in_its_order(page):
    for path, quote in re.findall(r"```python\n# (tmnlite/\S+)\n(.*?)```", read(page), re.DOTALL):
        source = map(str.strip, read(ROOT / path).splitlines())
        for line in map(str.strip, quote.splitlines()):
            assert line in ("", "...") or line in source, f"{path} has no further line {line!r}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=short)
def test_the_links_hold(page):
    prose = re.sub(r"```.*?```", "", read(page), flags=re.DOTALL)
    for _, path, anchor in re.findall(r"\[([^\[\]]*)\]\(([^():#\s]*)#?([^()\s:]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def test_every_equation_and_lesson_is_listed():
    cells = re.findall(r"^\| ([\d, -]+) \|.*tmnlite/.*tests/", read(DOCS / "tmn.md"), re.M)
    spans = re.findall(r"(\d+)-?(\d*)", " ".join(cells))
    assert sorted(n for a, b in spans for n in range(int(a), int(b or a) + 1)) == list(range(1, 28))
    listed = re.findall(r"\((\d\d_\w+\.py)\)", read(ROOT / "examples/README.md"))
    assert listed == sorted(lesson.name for lesson in ROOT.glob("examples/[0-9]*.py"))


def test_the_reference_names_every_option():
    options, reference = Path(arguments.__file__), DOCS / "commands.md"
    found = (set(re.findall(r"--[a-z][a-z-]+", read(one))) for one in (options, reference))
    assert next(found) - {"--help", "--version"} == next(found)


def test_the_api_page_has_every_public_name():
    text = read(DOCS / "api.md")
    for package in ("layers", "memory", "models", "check", "plots"):
        for name in getattr(tmnlite, package).__all__:
            assert re.search(rf"`{package}\.{name}\b", text), f"{package}.{name}"
    for name in tmnlite.__all__:
        assert re.search(rf"`(tmnlite\.)?{name}\b", text), name


def test_the_api_pages_calls_have_those_arguments():
    owners = {name: getattr(tmnlite, name) for name in tmnlite.__all__} | {
        "tmnlite": tmnlite,
        "tracks": tmnlite.Tracks,
        "model": Forecaster,
        "Forecaster": Forecaster,
        "stream": Stream,
        "forecast": Forecast,
        "params": tmnlite.layers.Parameters,
        "Tree": tmnlite.memory.Tree,
    }
    calls = re.findall(r"`(\w+)\.(\w+)\(([\w, ]*)\)`", read(DOCS / "api.md"))
    assert len(calls) > 50
    for owner, name, listed in calls:
        if name != "plot":  # these pass their arguments on to tmnlite.plots
            real = list(inspect.signature(getattr(owners[owner], name)).parameters)
            listed, real = re.findall(r"\w+", listed), [one for one in real if one != "self"]
            assert listed == real[: len(listed)], f"{owner}.{name}"


def test_the_settings_page_is_current():
    page = runpy.run_path(str(DOCS / "make_settings.py"))["page"]()
    assert read(DOCS / "settings.md") == page, "run `python docs/make_settings.py`"
