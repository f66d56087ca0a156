"""One study, from what it has read to its run folder. The command line, a sweep's jobs and the API all run it here."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl

from harn_eval.contracts.report import Report
from harn_eval.report import RunInputs, analyse
from harn_eval.store.folder import drafting
from harn_eval.store.run import write_inputs, write_results
from harn_eval.workflows.exit_codes import DONE, FAILED, UNDECIDED


def exit_code(report: Report) -> int:
    return {"fail": FAILED, "inconclusive": UNDECIDED}.get(report.gate.outcome, DONE) if report.gate else DONE


def write_run(
    inputs: RunInputs,
    output: Path | None,
    command: str,
    home: Path | None = None,
    analysed: tuple[Report, pl.DataFrame | None] | None = None,
) -> tuple[Report, Path]:
    """Analyse the inputs, unless that is done, and write its folder. `home` is where the folder will be moved to."""
    inputs.tally.digest  # noqa: B018 (both threads need it)
    with drafting(output) as draft:
        with ThreadPoolExecutor(1) as pool:  # Writing the tally is all Polars, so it runs meanwhile.
            stored = pool.submit(write_inputs, draft, inputs)
            report, to_label = analysed or analyse(inputs)
            stored.result()
        write_results(draft, report, to_label, command, home or draft.folder)
    return report, draft.folder
