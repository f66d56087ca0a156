"""The fields that outside scripts read, the digest, and the schemas."""

import json
from importlib.resources import files

import polars as pl
import pytest
import yaml
from jsonschema import Draft202012Validator

# A path into the JSON, with the first item of each list, and the fields found there.
REPORT = {
    "": "kind contract corpus_digest report_digest study inputs plan",
    "inputs": "path sha256 rows",
    "plan": "status digest deviations",
    "selective_risk": "kind contract corpus_digest report_digest model_revision served_model_id rows target_error "
    "delta family_size",
    "selective_risk.groups": "key question_id backend rows",
    "selective_risk.groups.candidates": "threshold rows accepted errors coverage error_upper_bound certified",
    "selective_risk.groups.recommendation": "kind threshold accepted errors error_upper_bound coverage",
    "calibration.groups": "key rows scored_rows abstained_rows missing_rows correct_rows accuracy accuracy_interval "
    "mean_confidence expected_calibration_error ece_midpoint ece_equal_mass brier auroc auroc_interval auroc_binned "
    "bin_coverage bins thresholds flags ranking recommendation cost_usd latency_ms mean_absolute_level_error",
    "accounting.groups": "key runs documents provisional",
    "accounting.groups.excluded": "did_not_complete no_truth no_confidence no_joinable_cell unread",
    "risk_coverage.groups": "key selector aurc augrc oracle_aurc",
    "risk_coverage.groups.levels": "level retained coverage risk risk_matched risk_best risk_worst",
    "review.groups": "key unit total to_review review_all",
    "holdout.groups": "key threshold accepted errors consistent",
    "gate": "outcome",
    "gate.findings": "key metric outcome baseline current",
}
SUMMARY = {
    "": "families",
    "jobs": "overrides folder kind",
    "jobs.groups": "key recommendation joint_recommendation",
}


def strict(path):
    return json.loads(path.read_bytes(), parse_constant=pytest.fail)


def absent(content, table):
    missing = []
    for path, names in table.items():
        found = content
        for name in filter(None, path.split(".")):
            found = found[name][0] if isinstance(found[name], list) else found[name]
        missing += [f"{path}.{name}" for name in names.split() if name not in found]
    return missing


def validator(cli, name):
    schema = json.loads(cli("--schema", name).stdout)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_a_full_report(cli, save, rows, answers):
    holdout = save("later.csv", [row | {"id": row["id"] + 1000} for row in rows[1:]])
    run = cli(answers, "grid=standard", f"holdout.paths={holdout}", f"gate.baseline={cli(answers).folder}")
    report, schema = strict(run.folder / "report.json"), validator(cli, "report")
    assert absent(report, REPORT) == []
    assert (report["kind"], report["contract"], report["title"]) == ("report", "harn_eval.report.v1", "answers")
    assert report["selective_risk"]["contract"] == "harn.selective_risk.v1"
    for section in ("selective_risk", "calibration", "accounting", "risk_coverage", "review", "holdout"):
        assert [group["key"]["backend"] for group in report[section]["groups"]] == ["alpha", "zeta"]
    schema.validate(report)
    validator(cli, "policy").validate(strict(run.folder / "policy.json"))
    for wrong in ({"contract": "other"}, {"inputs": [{}]}, {"plan": report["plan"] | {"status": "maybe"}}):
        assert not schema.is_valid(report | wrong)


def test_a_staircase_report(cli, answers):
    report = cli(answers, "method=staircase").report
    assert report["selective_risk"]["contract"] == "harn_eval.staircase.v1"
    assert report["selective_risk"]["groups"][0]["recommendation"]["error_upper_bound"] == 0.05
    validator(cli, "report").validate(report)


def test_an_undefined_number_is_null(cli, save, rows):
    report = strict(cli(save("a.csv", rows[:5]), "groups=[zeta,empty]").folder / "report.json")
    empty, faultless = report["calibration"]["groups"]
    assert (empty["accuracy"], empty["brier"], faultless["auroc"]) == (None, None, None)
    reasons = [group["recommendation"]["reason"] for group in report["selective_risk"]["groups"]]
    assert reasons == ["no_accepted_rows", "risk_not_certified"]


def test_a_summary(cli, answers):
    summary = strict(cli(answers, "-m", "grid=coarse,standard").folder / "summary.json")
    assert absent(summary, SUMMARY) == []
    validator(cli, "summary").validate(summary)


def test_the_digest_follows_results_alone(cli, save, rows, answers, tmp_path):
    first = cli(answers)
    pl.DataFrame(rows[::-1]).write_parquet(tmp_path / "b.parquet")
    pl.DataFrame(rows).write_ndjson(tmp_path / "c.jsonl")
    same = [["b.parquet", "title=Other"], ["c.jsonl", "data.format=jsonl"], [first.folder / "tally.parquet"]]
    other = [[answers, "delta=0.04"], [answers, "model_revision=r2"], [save("d.csv", rows[1:])]]
    equal = [cli(*words).report["report_digest"] == first.report["report_digest"] for words in same + other]
    assert equal == [True] * 3 + [False] * 3


def test_the_study_schema(cli, answers):
    schema = validator(cli, "study")
    stored = cli(answers, "selectors=[confidence]", "groups=[alpha,zeta]", "budgets.act=0.01").folder / "study.yaml"
    for path in (stored, files("harn_eval.examples") / "digits.yaml"):
        schema.validate(yaml.safe_load(path.read_text("utf-8")))
    schema.validate({"thresholds": {"step": 0.1}, "data": {"paths": "a"}, "columns": {"probabilities": {"A": "p"}}})
    wrong = [{"delta": 1}, {"delat": 0.1}, {"grid": [0.9]}, {"data": {"scale": "x"}}, {"thresholds": [2]}]
    assert [study for study in wrong if schema.is_valid(study)] == []
