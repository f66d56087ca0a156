"""Serves a certified run: applies its policy to new rows, and monitors whether its certificate still holds."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from harn_eval.checks.date_order import MonthFirstError
from harn_eval.contracts.base import identity, read_stored
from harn_eval.contracts.monitor import Applied, Monitor
from harn_eval.contracts.policy import POLICY, PolicyFile
from harn_eval.formats.columns import select_source_columns
from harn_eval.policy.audit_sheet import AuditDraw
from harn_eval.policy.certified import CertifiedRun
from harn_eval.policy.decide import Reason
from harn_eval.policy.decision_stream import DecisionStream
from harn_eval.policy.watch import watch
from harn_eval.refusal import RefusalError
from harn_eval.render.html import page_files
from harn_eval.render.monitor import CHART, draw_monitor, monitor_page
from harn_eval.render.text import plural
from harn_eval.safe_csv import as_csv
from harn_eval.scan.source import Source, list_files, make_sources
from harn_eval.store.decisions import DecisionsFile
from harn_eval.store.folder import Draft, check_output, drafting
from harn_eval.store.run import REPORT, RunFolder
from harn_eval.study.keys import Study
from harn_eval.study.tags import flatten, with_keys
from harn_eval.threads import read_ahead

AUDIT = "audit.csv"
PAGE, RESULT = "monitor.md", "monitor.json"


def _read_certified(study: Study) -> CertifiedRun:
    """The run that `study.run` names."""
    if not study.run:
        raise RefusalError("invalid_options", f"mode={study.mode} needs the run that certified. Add run=FOLDER.")
    run, remedy = RunFolder(study.run, "run"), "Restore the folder, or certify again."
    if POLICY not in run.files:
        detail = f"run: {run.path} has no policy, since its rows had no confidence. Name another."
        raise RefusalError("missing_run", detail)
    run.refuse_edited([POLICY, REPORT], remedy)
    policy = read_stored(PolicyFile, run.path / POLICY, remedy, context=run.report)
    config, mapping = flatten(run.report["study"]), run.report["mapping"]
    roles = {group.clusters.role for group in policy.groups if group.clusters} | ({"count"} & set(mapping))
    sizing = {
        role: names if len(names := config.get(f"columns.{role}") or []) > 1 and role != "count" else [mapping[role]]
        for role in sorted(roles)
    }
    policy = policy.model_copy(update={"sizing": sizing | policy.sizing})
    return CertifiedRun(policy, config, mapping, study, run.report)


@contextmanager
def _drafting_output(study: Study, sources: Iterable[Source]) -> Iterator[Draft]:
    """A draft of `output`. It replaces only what the same mode wrote, and nothing edited, such as a filled sheet."""
    in_use = (file.path for file in list_files(sources))
    check_output(study.output_folder, in_use, "apply" if study.mode == "apply" else "monitor")
    with drafting(study.output_folder) as draft:
        draft.notes["mode"] = study.mode
        yield draft


def _warn_about_run(report: dict[str, Any], is_exploratory: bool) -> list[str]:
    """What the run's page says at its top, for whoever only applies its policy."""
    warnings = []
    if (gate := report.get("gate")) and gate["outcome"] != "pass":
        outcome = "failed" if gate["outcome"] == "fail" else "was undecided"
        warnings.append(f"The gate of this run {outcome}. Read its page before you act on these decisions.")
    if is_exploratory:
        warnings.append("This run is exploratory: it differs from its declared plan, so its certificate may not hold.")
    return warnings


def _count_accepted_per_cluster(run: CertifiedRun) -> list[float]:
    """For each of the policy's groups, the mean among the rows that certified it."""
    means = {}
    for group in run.report["selective_risk"]["groups"]:
        found = (group["budgets"][run.study.budget] if run.study.budget else group)["recommendation"]
        means[identity(group["key"])] = found.get("accepted", 0) / max(group["independent_rows"], 1)
    return [means[identity(group.key)] for group in run.policy.groups]


def apply(study: Study, sources: Sequence[Source]) -> Applied:
    """Write the decisions on new rows, and the sheet that audits them."""
    run = _read_certified(study)
    if not sources:
        raise RefusalError("empty_corpus", "mode=apply needs the rows to decide. Name a file of new answers.")
    decider = run.decider()
    request = decider.reader.request([*run.naming_columns, *(run.setting("show") or [])], all_columns=True)
    stream, separator = DecisionStream(decider, request), request.options.separator or ","
    is_parquet, labels, has_counts = all(source.is_parquet for source in sources), Counter[str](), False
    with (
        _drafting_output(study, sources) as draft,
        DecisionsFile(draft.path, is_parquet=is_parquet, separator=separator) as decisions,
        closing(read_ahead(stream.decide_all(sources))) as batches,
    ):
        digests = [source.digest(request) for source in sources]
        draw, accepted_per_cluster = None, _count_accepted_per_cluster(run)
        for decided in batches:
            added = decider.describe(decided.rows)
            decisions.write(select_source_columns(decided.batch, request), added)
            if "decision" in added:
                labels += Counter(dict(added["decision"].drop_nulls().value_counts().rows()))
            has_counts |= "rows" in decided.rows and (decided.rows["rows"] != 1).any()
            if study.audit.rows:
                draw = draw or AuditDraw(run, digests, stream.cluster_sizes, accepted_per_cluster)
                draw.add(decided)
        decisions.finish()
        sheet = draw.make_sheet() if draw and not has_counts else None
        if sheet is not None:
            draft.write(AUDIT, as_csv(sheet, separator))
        draft.notes |= {"report_digest": run.policy.report_digest, "budget": study.budget, "seed": study.seed}
    notes = [*_warn_about_run(run.report, run.policy.exploratory), *stream.notes]
    if run.policy.target_miss:
        notes.append("Only flagged rows are audited. To watch the miss rate, give mode=monitor a fully labelled batch.")
    if has_counts:
        notes.append("No audit sheet is drawn, since a row stands for several answers.")
    notes += [
        f"The rows already have a column {ours!r}, so the policy's is {name!r}."
        for ours, name in decisions.names.items()
        if name != ours
    ]
    if decisions.escaped:
        notes.append(f"An apostrophe is put before {plural(decisions.escaped, 'cell')} that a spreadsheet would run.")
    return Applied(
        folder=draft.folder,
        decisions=draft.folder / decisions.path.name,
        audit=None if sheet is None else draft.folder / AUDIT,
        rows=stream.reasons.total(),
        accepted=stream.reasons[Reason.ACCEPTED],
        reasons={reason.name.lower(): rows for reason, rows in stream.reasons.most_common() if reason},
        labels=dict(sorted(labels.items())),
        audit_rows=0 if sheet is None else len(sheet),
        notes=notes,
    )


def _refuse_to_lose_alarm(result: Monitor, folder: Path | None) -> None:
    """More audits never undo an alarm, so a quiet result in place of one means that some are missing."""
    if result.outcome == "alarm" or not folder or not (folder / RESULT).exists():
        return
    earlier = json.loads((folder / RESULT).read_bytes())
    is_same_policy = earlier["report_digest"] == result.report_digest and earlier["budget"] == result.budget
    if is_same_policy and earlier["outcome"] == "alarm":
        cause = f"{folder} holds an alarm about this policy, which these files do not raise"
        remedy = "Give the monitor every file since the policy went live. If labels were corrected, use another output."
        raise RefusalError("output_in_use", f"output: {cause}. {remedy}")


def monitor(study: Study, audits: Sequence[Source], *, writes: bool = True) -> tuple[Monitor, Path | None]:
    """Judge the certificate by all the audits and traffic so far. Returns the result and the folder of its page."""
    run = _read_certified(study)
    traffic = make_sources(study.monitor.traffic)
    if not audits and not traffic:
        raise RefusalError("empty_corpus", "mode=monitor needs filled audit sheets, as in 'audits/*.csv'. Name them.")
    try:
        result = watch(run, audits, traffic)
    except MonthFirstError as error:
        return monitor(with_keys(study, error.choices[0].overrides), audits, writes=writes)
    if not writes:
        return result, None
    with _drafting_output(study, [*audits, *traffic]) as draft:
        _refuse_to_lose_alarm(result, study.output_folder)
        chart = draw_monitor(result) if study.figures else None
        markdown = monitor_page(result, has_chart=bool(chart))
        for name, content in page_files("monitor", markdown, "Monitor", {CHART: chart} if chart else {}).items():
            draft.write(name, content)
        draft.write_json(RESULT, result)
    return result, draft.folder
