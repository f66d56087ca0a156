"""What the tests of the row boundary share. Options are keywords, with `__` for a dot."""

from pathlib import Path

from harn_eval import evaluate
from harn_eval.study.options import study_from
from harn_eval.tally.cells import Status
from harn_eval.workflows.inputs import InputReader


def dotted(options):
    return {key.replace("__", "."): value for key, value in options.items()}


def write(name, *lines):
    """A file in the test's folder, one argument a line."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return name


def report(rows, **options):
    result = evaluate(rows, dotted(options))
    assert result.kind == "report", result
    return result


def digest(rows, **options):
    return report(rows, **options).corpus_digest


def refused(rows, reason, *phrases, **options):
    result = evaluate(rows, dotted(options))
    assert result.kind == "refused"
    assert result.reason == reason, result
    assert [phrase for phrase in phrases if phrase not in result.detail] == [], result.detail
    return result


def tally(rows, **options):
    paths = [rows] if isinstance(rows, str) else rows
    if isinstance(paths, list) and isinstance(paths[0], str):
        return InputReader().answers(study_from(dotted(options) | {"data.paths": paths}))
    return InputReader().answers(study_from(dotted(options)), rows)


def scores(rows, **options):
    """The only group's answered rows, as {confidence: (rows, wrong)}."""
    (group,) = tally(rows, **options).groups
    counts = group.counts
    return dict(zip(counts.score.tolist(), zip(counts.rows.tolist(), counts.wrong.tolist(), strict=True), strict=True))


def statuses(rows, **options):
    """For each group, its rows by status and its errors."""
    return {
        "/".join(group.key.values()): {status.name.lower(): n for status in Status if (n := group.by_status[status])}
        | {"wrong": int(group.answered.wrong.sum())}
        for group in tally(rows, **options).groups
    }


def spelled(rows, column, **options):
    """The distinct values of a text column of the tally."""
    return tally(rows, **options).names[column].to_list()
