"""The manual's examples run, and its generated pages are current."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from rllib_ext.cli import _options, _parser
from rllib_ext.studies.study import load_study, single_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_generated_pages_are_current():
    for name, text in runpy.run_path(ROOT / "docs/generate.py")["PAGES"].items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text, "run: python docs/generate.py"


def test_the_tutorial_shows_the_files_that_are_tested():
    for language in ("py", "yaml"):
        assert blocks("docs/extending.md", language) == [
            (ROOT / f"docs/examples/follow_up.{language}").read_text()
        ]


@pytest.mark.parametrize("example", blocks("docs/rllib.md", "python"), ids=["algorithm", "tuner"])
def test_the_python_examples_run(ray_cluster, example):
    assert "assert " in example
    exec(example, {})


def test_the_reports_example_runs(tmp_path, monkeypatch):
    [example] = blocks("docs/report.md", "python")
    for folder in ("results", "before", "after"):
        shutil.copytree(ROOT / "tests/data/format-1", tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert list(tmp_path.rglob("report.html"))


def test_every_command_parses_and_its_study_loads():
    lines = [
        line
        for page in PAGES
        for block in blocks(page, "sh")
        for line in block.replace("\\\n", " ").splitlines()
    ]
    commands = [
        shlex.split(line, comments=True)[1:] for line in lines if re.match(r"(\.venv/bin/)?rllib-ext ", line)
    ]
    assert len(commands) > 10
    for args in map(_parser().parse_args, commands):
        if hasattr(args, "algo") and ":" not in args.env:
            assert single_study(args.algo, args.env, _options(args)).runs
        elif hasattr(args, "study") and args.study.parts[0] in ("experiments", "docs"):
            assert load_study(ROOT / args.study, _options(args)).runs


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
