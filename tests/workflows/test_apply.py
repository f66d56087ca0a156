import csv
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from release_rows import answers, cells, saved
from scipy.stats import chisquare

import harn_eval
from harn_eval import evaluate, load_policy

OPTIONS = {"thresholds": [0.7, 0.9], "target_error": 0.08, "figures": False}
ROWS = pl.concat([answers(3000, model="a"), answers(3000, 1, model="b"), cells((0.99, 100, 50), model="bad")])
DOCUMENTS = cells((0.95, 1200, 5), (0.5, 300, 100)).with_columns(doc=pl.int_range(1500) % 300)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return evaluate(ROWS, OPTIONS | {"budgets": {"loose": 0.15}}).write(tmp_path_factory.mktemp("run"))


def certify(rows, options=None):
    return evaluate(rows, OPTIONS | (options or {})).write("certified")


def records(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def column(path, name):
    return [row[name] for row in records(path)]


def test_every_row_keeps_its_place_and_its_cells(cli, run):
    Path("new.csv").write_text(
        'id,model,confidence,abstained,note\n007,a,0.950,,"x, ""y""\nz"\n2,a,0.5,,-1.5e3\n3,bad,1,,-a\n'
        "4,c,1,,@bob\n5,a,1,yes,é\n6,a,,, \n",
        "utf-8",
    )
    done = cli("mode=apply", f"run={run}", "new.csv")
    decisions = records(done.folder / "decisions.csv")
    assert [dict(list(row.items())[:-2]) for row in decisions] == records("new.csv")
    reasons = ["accepted", "below_threshold", "not_certified", "unknown_group", "abstained", "no_answer"]
    assert [(row["accept"], row["reason"]) for row in decisions] == [(str(r == "accepted").lower(), r) for r in reasons]
    assert done.code == 0
    assert "Accepted 1 of 6 rows" in done.stdout
    assert "1 of the rows name no group that the policy knows: 'c'" in done.stdout
    (audited,) = records(done.folder / "audit.csv")
    assert audited | {"audit_id": ""} == {
        "audit_id": "",
        "id": "007",
        "model": "a",
        "abstained": "",
        "confidence": "0.950",
        "correct": "",
    }


def test_the_users_own_accept_and_reason_stay(cli, run):
    done = cli("mode=apply", f"run={run}", saved("new.csv", cells((0.99, 1, 0), model="a", accept="no", reason="mine")))
    (row,) = records(done.folder / "decisions.csv")
    assert [row[name] for name in ("accept", "reason", "policy_accept", "policy_reason")] == [
        *("no", "mine", "true", "accepted")
    ]
    assert "'policy_accept'" in done.stdout


def test_formulas_are_text_and_negative_numbers_are_numbers(cli):
    rows = answers(3000).with_columns(pl.col("confidence").log(), model=pl.lit("-a"))
    new = pl.DataFrame({"model": "-a", "confidence": -0.01, "note": ["=1+1", "@SUM(A1)", "-2+cmd|x!A0", "-3", "1"]})
    run = certify(rows, {"data.scale": "logprob"})
    done = cli("mode=apply", f"run={run}", saved("new.csv", new), "show=[note]")
    safe = ["'=1+1", "'@SUM(A1)", "'-2+cmd|x!A0", "-3", "1"]
    assert column(done.folder / "decisions.csv", "note") == safe
    sheet = pl.read_csv(done.folder / "audit.csv", infer_schema=False)
    assert sorted(sheet["note"]) == sorted(safe)
    assert sheet.select("model", "confidence").unique().rows() == [("'-a", "-0.01")]
    (group,) = harn_eval.monitor(run, saved("filled.csv", sheet.with_columns(correct=1))).groups
    assert group.audited == 5


def test_parquet_keeps_its_types(cli):
    run = certify(
        answers(3000).select("correct", out=pl.struct("confidence")), {"columns.confidence": "out.confidence"}
    )
    new = pl.DataFrame(
        {
            "out": [{"confidence": 0.99, "tokens": [1, 2]}, {"confidence": 0.1, "tokens": []}],
            "kind": pl.Series(["=x", "y"], dtype=pl.Enum(["y", "=x"])),
            "at": pl.Series([1, 2]).cast(pl.Datetime("ns", "Asia/Tokyo")),
            "bytes": [b"\xff", None],
        }
    )
    new.write_parquet("new.parquet")
    done = cli("mode=apply", f"run={run}", "new.parquet")
    decisions = pl.read_parquet(done.folder / "decisions.parquet")
    assert decisions.drop("accept", "reason").equals(new)
    assert (decisions.drop("accept", "reason").schema, decisions["accept"].to_list()) == (new.schema, [True, False])
    assert column(done.folder / "audit.csv", "out.confidence") == ["0.99"]


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_columns_that_appear_late_are_kept(cli, run, form):
    parts = [{"model": "a", "confidence": 0.99}, {"Confidence": 0.1, "reason": "r", "model": "a", "extra": {"k": [1]}}]
    for number, part in enumerate(parts):
        getattr(pl.DataFrame([part]), "write_ndjson" if form == "jsonl" else "write_parquet")(f"new{number}.{form}")
    folder = cli("mode=apply", f"run={run}", f"new*.{form}").folder
    read = pl.read_csv(folder / "decisions.csv") if form == "jsonl" else pl.read_parquet(folder / "decisions.parquet")
    assert read.columns == ["model", "confidence", "reason", "extra", "accept", "policy_reason"]
    assert read.drop("extra").rows() == [("a", 0.99, None, True, "accepted"), ("a", 0.1, "r", False, "below_threshold")]
    assert (json.loads(read["extra"][1]) if form == "jsonl" else read["extra"][1]) == {"k": [1]}
    assert len(list(folder.iterdir())) == 3


def test_a_file_with_no_known_group_is_refused_and_nothing_is_written(cli, run):
    known = saved("known.csv", cells((0.99, 3, 0), model="a"))
    for rows in (cells((0.99, 3, 0), model="A2"), cells((0.99, 3, 0))):
        done = cli("mode=apply", f"run={run}", known, saved("new.csv", rows))
        assert done.refusal["reason"] == "undeclared_group"
        assert "new.csv" in done.refusal["detail"]
        assert sorted(path.name for path in done.folder.iterdir()) == ["report.json", "run.json"]
    assert cli("mode=apply", f"run={run}", known, output=done.folder).code == 0


def test_a_column_with_no_name_gets_none(run):
    Path("new.csv").write_text(",model,confidence\n0,a,1\n")
    assert (
        harn_eval.apply(run, "new.csv").decisions.read_text()
        == ",model,confidence,accept,reason\n0,a,1,true,accepted\n"
    )


def test_a_file_with_no_rows_gives_no_decisions(cli, run):
    done = cli("mode=apply", f"run={run}", saved("new.csv", ROWS.clear()))
    assert (done.folder / "decisions.csv").read_text() == "confidence,correct,model,accept,reason\n"
    assert harn_eval.monitor(run, done.folder / "audit.csv").groups[0].audited == 0


def test_it_never_replaces_a_filled_sheet_or_another_result(cli):
    run, new = certify(ROWS), saved("new.csv", ROWS)
    assert [cli("mode=apply", f"run={run}", new, output="week").code for _ in range(2)] == [0, 0]
    assert cli("mode=monitor", f"run={run}", new, output="week").refusal["reason"] == "output_in_use"
    filled = Path("week/audit.csv").read_bytes().replace(b",\n", b",1\n")
    Path("week/audit.csv").write_bytes(filled)
    for output in ("week", run):
        assert cli("mode=apply", f"run={run}", new, output=output).refusal["reason"] == "output_in_use"
    assert Path("week/audit.csv").read_bytes() == filled
    assert cli("mode=verify", f"run={run}").code == 0


def test_a_key_that_would_change_the_certificate_is_refused(cli, run):
    new = saved("new.csv", ROWS)
    assert "target_error" in cli("mode=apply", f"run={run}", new, "target_error=0.2").refusal["detail"]
    assert cli("mode=apply", f"run={run}", new, "target_error=0.08").code == 0


def test_a_failed_gate_or_an_exploratory_run_is_mentioned(cli, run):
    new, study = saved("new.csv", ROWS), ("thresholds=[0.9]", "target_error=0.08")
    assert harn_eval.apply(run, new).notes == []
    failed = Path(__file__).parents[1] / "stored" / "v2" / "failed_gate"
    rows = pl.DataFrame([{"confidence": 0.99, **load_policy(failed).groups[0].key}])
    assert "The gate of this run failed" in cli("mode=apply", f"run={failed}", saved("one.csv", rows)).stdout
    Path("study.yaml").write_text("data:\n  paths: [new.csv]\n")
    assert cli("study.yaml", *study, "mode=declare").code == 0
    changed = cli("study.yaml", study[0], "target_error=0.1").folder
    assert "This run is exploratory" in cli("mode=apply", f"run={changed}", new).stdout


def test_a_budget_is_served(run):
    applied = harn_eval.apply(run, ROWS, {"budget": "loose"})
    assert applied.accepted == load_policy(run).accepts(ROWS, "loose").sum() > harn_eval.apply(run, ROWS).accepted
    assert harn_eval.apply(run, ROWS, {"budget": "other"}).reason == "invalid_options"


def test_the_draw_is_seeded_uniform_and_new_each_week(run, monkeypatch):
    rows = pl.concat([cells((0.99, 40, 0), (0.1, 10, 0), model="a"), cells((0.99, 5, 0), model="b")]).with_row_index(
        "id"
    )

    def drawn(week, **options):
        applied = harn_eval.apply(run, rows.with_columns(week=week), {"audit.rows": 10, "output": "out"} | options)
        return list(map(int, column(applied.audit, "id")))

    draws = [drawn(week) for week in range(30)]
    assert drawn(0) == draws[0] != drawn(0, seed=2)
    assert len(set(map(frozenset, draws))) == 30
    times = np.bincount(np.concatenate(draws))
    assert (times[:40].sum(), times[40:].tolist()) == (300, [0] * 10 + [30] * 5)
    assert chisquare(times[:40]).pvalue > 0.01
    monkeypatch.setattr("harn_eval.scan.source.Source.digest", lambda *_: "0" * 64)
    at_once = drawn(0)
    monkeypatch.setattr("harn_eval.formats.columns.BATCH_ROWS", 7)
    assert drawn(0) == at_once


def test_a_cluster_over_the_cap_is_reviewed_wherever_its_rows_are(cli):
    run = certify(DOCUMENTS, {"columns.cluster": "doc"})
    half = pl.DataFrame({"doc": [*range(40)] * 2 + [0], "confidence": [0.95] * 80 + [0.1]})
    files = [saved("first.csv", half), saved("second.csv", half.reverse())]
    done = cli("mode=apply", f"run={run}", *files, "audit.rows=10")
    decisions = pl.read_csv(done.folder / "decisions.csv")
    assert decisions.filter(~pl.col("accept")).select("doc", "reason").rows() == [(0, "cluster_too_large")] * 6
    assert load_policy(run).accepts(files).tolist() == decisions["accept"].to_list()
    audited = pl.read_csv(done.folder / "audit.csv")["doc"]
    assert (len(audited) > 0, audited.is_unique().all(), 0 in audited) == (True, True, False)
    assert "'doc'" in cli("mode=apply", f"run={run}", saved("bare.csv", half.drop("doc"))).refusal["detail"]


def test_a_declared_cap_serves_rows_that_name_no_cluster():
    run = certify(DOCUMENTS, {"columns.cluster": "doc", "clusters.max_rows": 5})
    applied = harn_eval.apply(run, [{"confidence": 0.95}] * 9)
    assert (applied.accepted, "do not name their cluster" in applied.notes[0]) == (9, True)
    assert harn_eval.apply(run, [{"confidence": 0.95, "doc": 1}] * 9).accepted == 0


def test_a_row_counts_towards_its_cluster_as_often_as_it_says():
    options = {"columns.cluster": "doc", "columns.count": "n", "clusters.max_rows": 5}
    policy = evaluate(DOCUMENTS.with_columns(n=1), OPTIONS | options).policy()
    rows = [{"confidence": 0.95, "doc": n, "n": n} for n in (5, 6)]
    assert policy.accepts(rows).tolist() == list(map(policy.accepts_one, rows)) == [True, False]


def test_rows_outside_where_are_reviewed():
    run = certify(answers(3000, lang="en"), {"data.where": {"lang": "en"}})
    rows = pl.DataFrame({"lang": ["fr", "en", None, "en"], "confidence": ["junk", "0.99", "0.99", "0.1"]})
    reasons = ["outside_where", "accepted", "outside_where", "below_threshold"]
    assert column(harn_eval.apply(run, rows).decisions, "reason") == reasons
    assert harn_eval.apply(run, rows[:1]).reasons == {"outside_where": 1}
    assert "data.where names 'lang', which is not a column" in harn_eval.apply(run, [{"confidence": 0.99}]).detail


def test_the_policy_remembers_how_its_files_are_saved(cli):
    Path("old.csv").write_bytes(answers(3000, model="модель").write_csv(separator=";").encode("cp1251"))
    run = evaluate("old.csv", OPTIONS | {"data.encoding": "cp1251", "data.separator": ";"}).write("certified")
    assert load_policy(run).accepts("old.csv").sum() == (answers(3000)["confidence"] >= 0.9).sum()
    assert cli("mode=apply", f"run={run}", "old.csv", output="week").code == 0
    Path("filled.csv").write_bytes(Path("week/audit.csv").read_bytes().replace(b";\n", b";1\n"))
    (group,) = harn_eval.monitor(run, "filled.csv", {"monitor.traffic": "week/decisions.csv"}).groups
    assert (group.audited, group.traffic.batches[0].rows) == (50, 3000)


def test_extraction_results_are_decided_with_no_truth(cli):
    def result(*confidences):
        lines = [{"_value": f"x{n}", "_confidence": p} for n, p in enumerate(confidences)]
        return json.dumps({"total": {"_value": "-5", "_confidence": 0.95}, "lines": lines})

    for folder in ("old", "truth", "new"):
        Path(folder).mkdir()
    for number in range(70):
        Path(f"old/{number}.json").write_text(result(0.95, 0.95))
        Path(f"truth/{number}.json").write_text(json.dumps({"total": -5, "lines": ["x0", "x1"]}))
    Path("new/bill.json").write_text(result(0.95, 0.1))
    Path("new/long.json").write_text(result(0.95, 0.95, 0.95))
    Path("new/plain.json").write_text(json.dumps({"total": 3}))
    run = certify("old", {"data.truth": "truth"})
    done = cli("mode=apply", f"run={run}", "new", "show=[value]")
    decisions = pl.read_csv(done.folder / "decisions.csv")
    assert decisions.select("id", "field", "value")[:2].rows() == [
        ("bill:total", "total", "-5"),
        ("bill:lines[0]", "lines", "x0"),
    ]
    assert list(decisions["reason"]) == ["accepted"] * 2 + ["below_threshold"] + ["cluster_too_large"] * 4 + [
        "no_answer"
    ]
    sheet = saved("filled.csv", pl.read_csv(done.folder / "audit.csv").with_columns(correct=pl.col("value") == "x0"))
    assert [(group.audited, group.errors) for group in harn_eval.monitor(run, sheet).groups] == [(2, 1)]


def test_no_control_character_reaches_the_sheet():
    rows = cells((0.99, 200, 0), model="a\x1b[2J")
    run = certify(rows)
    sheet = pl.read_csv(harn_eval.apply(run, rows).audit)
    assert set(sheet["model"]) == {"a␛[2J"}
    assert harn_eval.monitor(run, saved("filled.csv", sheet.with_columns(correct=1))).groups[0].audited == 50
