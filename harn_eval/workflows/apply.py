"""A run's policy on new rows: their decisions, and the sheet that audits them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from harn_eval.contracts.base import identity
from harn_eval.contracts.monitor import Applied
from harn_eval.formats.columns import source_columns
from harn_eval.policy.audit_sheet import AuditDraw
from harn_eval.policy.certified import CertifiedRun
from harn_eval.policy.decide import Reason
from harn_eval.policy.decision_stream import DecisionStream
from harn_eval.refusal import RefusalError
from harn_eval.render.text import plural
from harn_eval.safe_csv import as_csv
from harn_eval.scan.source import Source
from harn_eval.store.decisions import DecisionsFile
from harn_eval.store.serving import drafting_output, read_certified
from harn_eval.study.keys import Study
from harn_eval.threads import read_ahead

AUDIT = "audit.csv"


def _warn_about_run(report: dict[str, Any], is_exploratory: bool) -> list[str]:
    """What the run's page says at its top, for whoever only applies its policy."""
    warnings = []
    if (gate := report.get("gate")) and gate["outcome"] != "pass":
        outcome = "failed" if gate["outcome"] == "fail" else "was undecided"
        warnings.append(f"The gate of this run {outcome}. Read its page before you act on these decisions.")
    if is_exploratory:
        warnings.append("This run is exploratory: it differs from its declared plan, so its certificate may not hold.")
    return warnings


def _count_accepted_per_cluster(run: CertifiedRun, report: dict[str, Any]) -> list[float]:
    """For each of the policy's groups, the mean among the rows that certified it."""
    means = {}
    for group in report["selective_risk"]["groups"]:
        found = (group["budgets"][run.study.budget] if run.study.budget else group)["recommendation"]
        means[identity(group["key"])] = found.get("accepted", 0) / max(group["independent_rows"], 1)
    return [means[identity(group.key)] for group in run.policy.groups]


def apply(study: Study, sources: Sequence[Source]) -> Applied:
    run, report = read_certified(study)
    if not sources:
        raise RefusalError("empty_corpus", "mode=apply needs the rows to decide. Name a file of new answers.")
    decider = run.decider()
    request = decider.reader.request([*run.naming_columns, *(run.setting("show") or [])], whole=True)
    stream, separator = DecisionStream(decider, request), request.options.separator or ","
    is_parquet, done, has_counts = all(source.is_parquet for source in sources), Counter[str](), False
    labels = Counter[str]()
    with (
        drafting_output(study, sources) as draft,
        DecisionsFile(draft.path, is_parquet=is_parquet, separator=separator) as decisions,
        closing(read_ahead(stream.decide_all(sources))) as batches,
    ):
        digests = {source.name: source.digest(request) for source in sources}
        draw, accepted_per_cluster = None, _count_accepted_per_cluster(run, report)
        for source, decided in batches:
            added = decider.describe(decided.rows)
            decisions.write(source_columns(decided.batch, request), added)
            if "decision" in added:
                labels += Counter(dict(added["decision"].drop_nulls().value_counts().rows()))
            has_counts |= "rows" in decided.rows and (decided.rows["rows"] != 1).any()
            if study.audit.rows:
                draw = draw or AuditDraw(run, list(digests.values()), stream.cluster_sizes, accepted_per_cluster)
                draw.add(decided, digests[source.name], done[source.name])
            done[source.name] += len(decided.rows)
        decisions.finish()
        sheet = draw.make_sheet() if draw and not has_counts else None
        if sheet is not None:
            draft.write(AUDIT, as_csv(sheet, separator))
        draft.notes |= {"report_digest": run.policy.report_digest, "budget": study.budget, "seed": study.seed}
    notes = [*_warn_about_run(report, run.policy.exploratory), *stream.notes]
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
