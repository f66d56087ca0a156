"""The page leads with one instruction, in few and plain words."""

import json
import re
from importlib.resources import files
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from release_rows import answers, cells, saved

import harn_eval

ARMS = "group_by=[assessment,confidence_model,extraction_model]"


def first_screen(page):
    return page.partition("\n## ")[0]


def page_of(rows, **options):
    return harn_eval.evaluate(rows, options).to_markdown()


@pytest.mark.shared
def test_the_page_of_eleven_models_is_short_and_names_the_slice(shared):
    options = {"group_by": ["llm"], "columns.confidence": "stated_confidence", "target_error": 0.15}
    options["thresholds"] = [0.5, 0.7, 0.8, 0.9, 0.95, 0.99]
    page = page_of(shared / "llm/llm-confidence-correct.csv", **options, slices=["qset"])
    lead = first_screen(page)
    assert len([word for word in lead.split() if word != "|"]) <= 500
    assert "Where qset is lsat_ar_test" in lead and "69.3% (79 of 114) in gpt-4o" in lead
    assert "group_by=[llm,qset]" in lead and re.findall(r"^\| (\S+)", lead, re.MULTILINE)[1] == "o3-2025-04-16"


@pytest.mark.shared
def test_the_benchmark_has_one_instruction_and_names_the_cell(cli, shared):
    page = cli(shared / "extraction-benchmark/v0.6.8/*.json", ARMS).page
    lead = first_screen(page)
    assert "**Review everything.**" in lead and "none of 112" not in page
    assert 'where the column "cell" is core-llm-simple-sep**: 63 of 66 in' in lead
    assert "confidence_model sonnet5" in lead.splitlines()[0] and "calibrated but cannot" in lead.splitlines()[0]
    assert lead.count("7 documents") == 1 and "| off /" not in lead
    assert "| 1 | 0.500 | 0.049 | *degenerate*, *undiscriminating* |" in page


@pytest.mark.parametrize("options", [{}, {"method": "staircase"}, {"columns.cluster": "page"}, {"target_error": 0.001}])
def test_the_page_of_one_group_leaves_tables_to_the_appendix(options):
    rows = answers(3000, page=np.arange(3000) // 2).with_columns(pl.col("confidence") ** 0.5)
    page = page_of(rows, **{"target_error": 0.1} | options).partition("## Appendix")[0]
    assert len(first_screen(page).split()) <= 200
    assert not re.search(r"AUGRC|[Oo]racle|[Aa]udit\\b|over ties|99% accuracy|<sub>", page)


def test_a_threshold_of_zero_is_accept_all():
    rows = cells((0.2, 500, 0), backend="a")
    assert "**Accept all answers.**" in page_of(rows)
    page = page_of(pl.concat([rows, cells((0.2, 500, 0), backend="b")]))
    assert "**Accept all**" in page and not re.search(r"≥(&nbsp;| )0(?![.\d])", page)


@pytest.mark.parametrize(("wrong", "word"), [(262, "too high"), (50, "too low"), (140, None)])
def test_a_bias_is_said_in_words_with_no_flag(wrong, word):
    report = harn_eval.evaluate(cells((0.867, 1000, wrong)), {"bars.min_bins": 1, "bars.min_rows_auroc": 5000})
    assert report.calibration.groups[0].flags == []
    assert re.findall(r"\w+confident|(?<=\*\*)too \w+", first_screen(report.to_markdown())) == ([word] if word else [])
    assert not word or "fit.signals" in report.to_markdown()


@pytest.mark.parametrize("power", [1, 0.001])
@pytest.mark.parametrize("method", ["staircase", "sequential"])
def test_the_printed_threshold_is_short_and_accepts_the_certified_rows(method, power):
    random = np.random.default_rng(0)
    chance = random.beta(6, 1, 5000)
    rows = {"confidence": chance**power, "correct": random.random(5000) < chance}
    report = harn_eval.evaluate(rows, {"method": method, "target_error": 0.1, "budgets": {"act": 0.06}})
    page, chosen = report.to_markdown(), report.selective_risk.groups[0].recommendation
    printed = float(re.search(r"confidence ≥ ([\d.]+\d)", page)[1])
    assert not re.search(r"\.\d{11}", page)
    assert (rows["confidence"] >= printed).sum() == chosen.accepted
    # Only the staircase certifies every number between two scores.
    assert method == "staircase" or printed == chosen.threshold


def test_a_job_of_a_sweep_prints_what_its_policy_serves(cli):
    run = cli("-m", saved("rows.csv", answers(3000)), "method=staircase", "target_error=0.06,0.07,0.08,0.09,0.1")
    differs = False
    for job in sorted(run.folder.glob("[0-9]")):
        report, lead = (
            json.loads((job / "report.json").read_bytes()),
            first_screen((job / "report.md").read_text("utf-8")),
        )
        served = report["served"][0]["threshold"]
        assert (f"confidence ≥ {served}.**" if served else "Review everything") in lead
        differs |= served != report["selective_risk"]["groups"][0]["recommendation"].get("threshold")
    assert differs


def test_notes_are_paragraphs_of_text(cli):
    Path("study.yaml").write_text("notes:\n  - '# One *confound* <b>'\n  - |\n    1. Labels came\n    late.\n")
    lead = first_screen(cli("study.yaml", saved("rows.csv", answers(200))).page)
    assert "> **Notes.** \\# One \\*confound\\* &lt;b&gt;\n>\n> 1\\. Labels came late." in lead
    assert "Two words, and more" in cli("rows.csv", "notes=Two words, and more").page


def test_figures_have_a_panel_for_each_task_and_whole_names(tmp_path):
    names = [f"a-model-with-a-very-long-name-that-differs-only-{number}-in-the-middle-of-it" for number in range(13)]
    rows = pl.concat(
        answers(60).with_columns(backend=pl.lit(name), task=pl.lit(task)) for name in names for task in "xy"
    )
    folder = harn_eval.evaluate(rows, {"group_by": ["backend", "task"]}).write(tmp_path / "run")
    texts = re.findall(">([^<]+)</text>", (folder / "figures/risk_coverage.svg").read_text("utf-8"))
    assert {"x", "y"} <= set(texts) and len(set(names) & set(texts)) == 12
    assert "It shows the 12 lines that certify the most" in (folder / "report.md").read_text("utf-8")


def test_no_line_of_a_template_is_long():
    templates = Path(str(files("harn_eval.templates"))).rglob("*.j2")
    long = [path.name for path in templates if max(map(len, path.read_text("utf-8").splitlines())) > 160]
    assert [name for name in long if not name.startswith("gate")] == []


@pytest.mark.parametrize("distinct", [50, 400_000])
def test_files_stay_small_however_many_scores_there_are(tmp_path, distinct):
    random = np.random.default_rng(0)
    confidence = random.integers(distinct, size=400_000) / distinct
    rows = {"backend": np.arange(400_000) % 8, "confidence": confidence, "correct": random.random(400_000) < confidence}
    folder = harn_eval.evaluate(rows, {"grid": "fine"}).write(tmp_path / "run")
    sizes = {path.name: path.stat().st_size for path in folder.rglob("*.*")}
    assert sizes["report.json"] < 600_000
    assert 0 < max(size for name, size in sizes.items() if name.endswith(".svg")) < 200_000
