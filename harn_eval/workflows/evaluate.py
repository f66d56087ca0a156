"""One study, from its inputs to its run folder."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from harn_eval.contracts.report import Lock, Report
from harn_eval.gate.outcome import Baseline
from harn_eval.refusal import RefusalError
from harn_eval.report import RunInputs, analyse
from harn_eval.sources.scan.files import find_files
from harn_eval.sources.scan.passes import Progress, or_refuse, read_studies, tally_key
from harn_eval.store.folder import Draft, check_output, drafting
from harn_eval.store.run import read_baseline, write_case, write_results
from harn_eval.study.keys import Study
from harn_eval.study.types import as_local
from harn_eval.tally.model import Tally

DONE, CRASHED, REFUSED, FAILED, UNDECIDED = 0, 1, 2, 3, 4


def exit_code(report: Report) -> int:
    return {"fail": FAILED, "inconclusive": UNDECIDED}.get(report.gate.outcome, DONE) if report.gate else DONE


def holdout_study(study: Study) -> Study:
    """The study as it reads its holdout: other files, every row labelled, and groups of any size."""
    files = {"paths": study.holdout.paths, "labels": study.holdout.labels, "unlabelled": "refuse"}
    return study.model_copy(update={"data": study.data.model_copy(update=files), "groups": study.groups or []})


def readings(study: Study) -> list[Study]:
    return [study, holdout_study(study)] if study.holdout.paths else [study]


def baseline_of(study: Study) -> Baseline | None:
    return read_baseline(as_local(study.gate.baseline)) if study.gate.baseline else None


def case_of(
    study: Study,
    tally: Tally,
    read: dict[str, Tally | RefusalError],
    lock: Lock | None,
    baseline: Baseline | None,
) -> RunInputs:
    holdout = or_refuse(read[tally_key(holdout_study(study))]) if study.holdout.paths else None
    return RunInputs(study, tally, holdout, baseline, lock)


def paths_in_use(study: Study) -> Iterator[Path]:
    """What a run reads, and so must not replace."""
    yield from (as_local(path) for path in (study.gate.baseline, study.template) if path)
    for pattern in (*study.data.paths, *study.data.labels, *study.holdout.paths, *study.holdout.labels):
        with suppress(RefusalError):  # Reading will say what is wrong with it.
            yield from (file.path for file in find_files([pattern]))


def fill(draft: Draft, case: RunInputs, command: str, home: Path) -> Report:
    """Analyse the case and write its files. Writing the tally is all Polars, so it runs meanwhile."""
    case.tally.digest  # noqa: B018 (both threads need it)
    with ThreadPoolExecutor(1) as pool:
        stored = pool.submit(write_case, draft, case)
        report, to_label = analyse(case)
        stored.result()
    write_results(draft, report, to_label, command, home)
    return report


def run(study: Study, command: str, lock: Lock | None = None, progress: Progress | None = None) -> tuple[Report, Path]:
    output = as_local(study.output) if study.output else None
    if output:
        check_output(output, paths_in_use(study))
    baseline = baseline_of(study)  # Before a read that may be long.
    read = read_studies(readings(study), progress)
    case = case_of(study, or_refuse(read[tally_key(study)]), read, lock, baseline)
    with drafting(output) as draft:
        report = fill(draft, case, command, draft.folder)
    return report, draft.folder
