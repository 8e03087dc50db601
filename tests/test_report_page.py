"""The page, its figures, and the files beside it."""

import csv
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pandas as pd
import pytest
from made_up import add_run
from PIL import Image

from rllib_ext.errors import UserError
from rllib_ext.report import figures, tables, write_report
from rllib_ext.report.drawing import draw
from rllib_ext.report.study import Study

SCRIPT, FORMULA, MARKUP = "<script>alert(1)</script>", "=1+1", '[$\\frac{$ & 5% #_~^|"*`\n棒'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.links, self.sources = set(), "", [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name == "href" and value[0] != "#"]
        self.sources += [value for name, value in attributes if name == "src"]

    def handle_data(self, data):
        self.text += data


def files(folder):
    return {path.name for path in (folder / "report").iterdir()}


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    for seed in range(3):
        for coefficient in (0, 0.01):
            final = {"eval_return": -1.5 - seed, "critic_rank_entropy": 2.0 + seed}
            add_run(folder, "ppo", MARKUP, seed, settings={"critic_entropy_coef": coefficient}, **final)
    add_run(folder, "ppo", FORMULA, eval_return=-7.25, notes=["@SUM(A1) was plain SAC"], bias_note="γ is 1")
    for seed in range(50):
        add_run(folder, "ppo", SCRIPT, seed, status="failed", reason=SCRIPT, rows=[])
    assert write_report([folder]) == f"{folder}/report.html"
    return folder


def test_the_page_is_self_contained_and_names_stay_text(awkward):
    page = Page(awkward / "report.html")
    assert "script" not in page.tags
    for text in (SCRIPT, FORMULA, MARKUP, "was plain SAC", "No value bias: γ is 1", "7 completed, 50 failed"):
        assert text in page.text
    assert "orthogonal one, starts at the largest possible entropy" in page.text
    assert page.sources and all(source.startswith("data:image/") for source in page.sources)
    assert sorted(page.links) == sorted(f"report/{name}" for name in files(awkward))


def test_csv_holds_no_formula_and_numbers_stay_numbers(awkward):
    with (awkward / "report/final.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert (rows[0]["env"], rows[0]["eval_return_mean"], rows[1]["env"]) == ("'=1+1", -7.25, MARKUP)
    assert pd.read_csv(awkward / "report/notes.csv")["note"][0] == "'@SUM(A1) was plain SAC"
    pd.testing.assert_frame_equal(pd.read_csv(awkward / "report/table2.csv"), tables(awkward)["table2"])


def test_markdown_rows_keep_their_cells(awkward):
    text = (awkward / "report/status.md").read_text(encoding="utf-8")
    assert {len(re.split(r"(?<!\\)\|", line)) for line in text.splitlines()[2:]} == {7}
    assert r"\<script\>" in text


def test_latex_is_escaped_ascii(awkward):
    text = (awkward / "report/status.tex").read_text(encoding="ascii")
    assert r"\textless{}script\textgreater{}alert(1)" in text
    assert r"{[}\$\textbackslash{}frac\{\$ \& 5\% \#\_\textasciitilde{}" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(awkward, tmp_path):
    body = "\n\n".join(rf"\input{{{path}}}" for path in sorted(awkward.glob("report/*.tex")))
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    (tmp_path / "paper.tex").write_text(preamble + body + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_figures_are_pdf_and_png(awkward):
    for name in ("return_by_steps", "return_by_time", "comparison", "figure1", "figure2"):
        assert (awkward / f"report/{name}.pdf").read_bytes().startswith(b"%PDF")
        with Image.open(awkward / f"report/{name}.png") as image:
            assert image.convert("L").getextrema() == (0, 255)


def test_a_study_that_has_not_started_replaces_stale_files_and_keeps_other_peoples(awkward, tmp_path):
    add_run(tmp_path / "new", status="unfinished", rows=[])
    shutil.copytree(awkward / "report", tmp_path / "old/report")
    (tmp_path / "old/report/figure1-edited.pdf").write_text("mine")
    page = write_report([f"file://{tmp_path}/new"], to=f"file://{tmp_path}/old/")
    assert page == f"file://{tmp_path}/old/report.html"
    own = {f"{name}.{suffix}" for name in ("status", "left_out", "runs") for suffix in ("csv", "md", "tex")}
    assert files(tmp_path / "old") == own | {"figure1-edited.pdf"}
    assert not (tmp_path / "new/report.html").exists()


def test_one_run_gets_no_comparison_and_loads_neither_ray_nor_torch(tmp_path):
    add_run(tmp_path, rows=[{"step": 100, "eval_return": 1.0}])
    program = (
        "import sys; from rllib_ext.report import write_report; write_report(sys.argv[1:]);"
        "assert not {'ray', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    assert {name.split(".")[0] for name in files(tmp_path)} == {"status", "return_by_steps", "final", "runs"}


def test_bad_destinations_and_arguments_are_named(tmp_path):
    add_run(tmp_path, status="unfinished", rows=[])
    with pytest.raises(UserError, match="Cannot write the report"):
        write_report([tmp_path], to=tmp_path / "store.json")
    with pytest.raises(UserError, match="list of folders"):
        write_report(str(tmp_path))


def ace_rows(weights, eta):
    common = {"actor_dormancy": eta, "critic_dormancy": 0.5}
    reset = {"resets": 1, "reset_step": 40, "reset_eta": eta, "causal_weights": weights}
    return [{"step": 30} | common, {"step": 60} | common | reset, {"step": 100} | common | reset]


def test_causal_weights_and_resets_are_medians_over_seeds(tmp_path):
    for seed, (first, eta) in enumerate([(0.5, 0.1), (0.6, 0.2), (1.9, 0.8)]):
        add_run(tmp_path, "ace", seed=seed, rows=ace_rows([first, 2 - first], eta))
    add_run(tmp_path, "ace", "Many-v0", rows=ace_rows([0.5] * 6 + [1.5] * 6, 0.3))
    add_run(tmp_path, "ace", "One-v0", rows=ace_rows([1.0], 0.3))
    weights, dormancy = figures.causal_weights(Study([tmp_path])), figures.dormancy(Study([tmp_path]))
    lines, heatmap = weights.panels
    assert [one.data.median.tolist() for one in lines.series] == [[0.6, 0.6], [1.4, 1.4]]
    assert lines.series[0].data.x.tolist() == [60, 100]
    assert heatmap.heatmap[1][:, 0].tolist() == [0.5] * 6 + [1.5] * 6
    assert [values.tolist() for values in dormancy.panels[0].resets] == [[40], [0.2]]
    assert [len(draw(plot).tiles) for plot in (weights, dormancy)] == [2, 3]


def test_figure_1_is_over_normalised_progress_of_completed_runs(tmp_path):
    for seed, status in enumerate(["completed"] * 3 + ["diverged"]):
        rows = [{"step": step, "critic_rank_entropy": seed - step / 100} for step in (50, 200)]
        add_run(tmp_path, seed=seed, steps=200, status=status, rows=rows)
    (series,) = figures.entropy_by_progress(Study([tmp_path])).panels[0].series
    assert series.label == "no penalty (n = 3)"
    assert [values.tolist() for values in series.data[:4]] == [[0.25, 1], [0, -1.5], [0.5, -1], [1, -0.5]]


def test_against_time_runs_are_matched_by_step(tmp_path):
    for seed, seconds in enumerate([10, 11, 50]):
        rows = [{"step": 50 * k, "wall_s": seconds * k, "eval_return": seed + 10 * k} for k in (1, 2)]
        add_run(tmp_path, seed=seed, rows=rows)
    (series,) = figures.return_by_time(Study([tmp_path])).panels[0].series
    assert series.label == "td3 (n = 3)"
    assert (series.data.x.tolist(), series.data.median.tolist()) == ([11, 22], [11, 21])


def test_among_many_variants_only_the_best_are_named(tmp_path):
    for rank in range(12):
        status = "pruned" if rank == 11 else "completed"
        add_run(tmp_path, status=status, settings={"gamma": rank / 100}, eval_return=rank)
    plot = figures.return_by_steps(Study([tmp_path]))
    named = [one.label for one in plot.panels[0].series if one.style is not None]
    assert named == [f"gamma={gamma} (n = 1)" for gamma in (0.1, 0.09, 0.08, 0.07)]
    assert len(plot.panels[0].series) == 12
    assert draw(plot).pdf == draw(plot).pdf
    assert set(tables(tmp_path)["improvement"]["variant"]) == {"td3 gamma=0.1"}
