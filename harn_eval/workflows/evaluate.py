"""One study, from what it has read to its run folder. The command line, a sweep's jobs and the API all run it here."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl

from harn_eval.certificate.rounds import refuse_other_round
from harn_eval.contracts.report import Report
from harn_eval.report import RunInputs, analyse
from harn_eval.store.folder import Draft, drafting, read_manifest
from harn_eval.store.run import write_inputs, write_results
from harn_eval.tally.cells import Status
from harn_eval.workflows import DONE, FAILED, UNDECIDED


def choose_exit_code(report: Report) -> int:
    return {"fail": FAILED, "inconclusive": UNDECIDED}.get(report.gate.outcome, DONE) if report.gate else DONE


def _note_round(draft: Draft, inputs: RunInputs) -> None:
    """Record the round of labelling. Labels typed into the answers name no round, so check the one in `output`."""
    if inputs.study.labels_in_turn and inputs.fingerprint:
        has_labels = any(group.by_status[Status.ANSWERED] for group in inputs.tally.groups)
        if has_labels and draft.is_named and not inputs.tally.origin.pool_checks:
            refuse_other_round(str((read_manifest(draft.folder) or {}).get("round", "")), inputs.fingerprint)
        draft.notes["round"] = inputs.fingerprint


def analyse_and_write(
    inputs: RunInputs,
    output: Path | None,
    command: str,
    home: Path | None = None,
    analysed: tuple[Report, pl.DataFrame | None] | None = None,
) -> tuple[Report, Path]:
    """Analyse the inputs, unless that is done, and write its folder. `home` is where the folder will be moved to."""
    _ = inputs.tally.digest, inputs.fitted  # Both threads below need them, so they are cached first.
    with drafting(output) as draft:
        _note_round(draft, inputs)
        with ThreadPoolExecutor(1) as pool:  # Writing the tally is all Polars, so it runs meanwhile.
            stored = pool.submit(write_inputs, draft, inputs, home or draft.folder)
            report, to_label = analysed or analyse(inputs)
            stored.result()
        write_results(draft, report, to_label, command)
    return report, draft.folder
