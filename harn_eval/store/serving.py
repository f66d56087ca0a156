"""Opens a run to serve it, and guards the folders that serving writes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from harn_eval.contracts.base import read_stored
from harn_eval.contracts.policy import POLICY, PolicyFile
from harn_eval.paths import as_local
from harn_eval.policy.certified import CertifiedRun
from harn_eval.refusal import RefusalError
from harn_eval.scan.source import Source, files_of
from harn_eval.store.folder import Draft, check_output, drafting
from harn_eval.store.run import REPORT, RunFolder
from harn_eval.study.keys import Study
from harn_eval.study.tags import flattened


def read_certified(study: Study) -> tuple[CertifiedRun, dict[str, Any]]:
    """The run that `study.run` names, and its report.json."""
    if not study.run:
        raise RefusalError("invalid_options", f"mode={study.mode} needs the run that certified. Add run=FOLDER.")
    run, remedy = RunFolder(study.run, "run"), "Restore the folder, or certify again."
    if POLICY not in run.files:
        detail = f"run: {run.path} has no policy, since its rows had no confidence. Name another."
        raise RefusalError("missing_run", detail)
    run.refuse_edited([POLICY, REPORT], remedy)
    policy = read_stored(PolicyFile, run.path / POLICY, remedy, context=run.report)
    config, mapping = flattened(run.report["study"]), run.report["mapping"]
    roles = {group.clusters.role for group in policy.groups if group.clusters} | ({"count"} & set(mapping))
    sizing = {
        role: names if len(names := config.get(f"columns.{role}") or []) > 1 and role != "count" else [mapping[role]]
        for role in sorted(roles)
    }
    policy = policy.model_copy(update={"sizing": sizing | policy.sizing})
    return CertifiedRun(policy, config, mapping, study), run.report


@contextmanager
def drafting_output(study: Study, sources: Iterable[Source]) -> Iterator[Draft]:
    """A draft of `output`. It replaces only what the same mode wrote, and nothing edited, such as a filled sheet."""
    output = as_local(study.output) if study.output else None
    if output:
        in_use = [file.path for file in files_of(sources)]
        check_output(output, in_use, "apply" if study.mode == "apply" else "monitor")
    with drafting(output) as draft:
        draft.notes["mode"] = study.mode
        yield draft
