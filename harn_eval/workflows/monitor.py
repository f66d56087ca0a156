"""Whether a run's certificate still holds, from all the audits and traffic so far."""

from collections.abc import Sequence
from pathlib import Path

from harn_eval.checks.date_order import MonthFirstError
from harn_eval.contracts.monitor import Monitor
from harn_eval.policy.watch import watch
from harn_eval.refusal import RefusalError
from harn_eval.render.html import page_files
from harn_eval.render.monitor import CHART, draw_monitor, monitor_page
from harn_eval.scan.source import Source, sources_of
from harn_eval.store.serving import drafting_output, read_certified
from harn_eval.study.keys import Study
from harn_eval.study.tags import with_keys

PAGE, RESULT = "monitor.md", "monitor.json"


def monitor(study: Study, audits: Sequence[Source], *, writes: bool = True) -> tuple[Monitor, Path | None]:
    run, _ = read_certified(study)
    traffic = sources_of(study.monitor.traffic)
    if not audits and not traffic:
        raise RefusalError("empty_corpus", "mode=monitor needs filled audit sheets, as in 'audits/*.csv'. Name them.")
    try:
        result = watch(run, audits, traffic)
    except MonthFirstError as error:
        return monitor(with_keys(study, error.choices[0].overrides), audits, writes=writes)
    if not writes:
        return result, None
    with drafting_output(study, [*audits, *traffic]) as draft:
        chart = draw_monitor(result) if study.figures else None
        markdown = monitor_page(result, has_chart=bool(chart))
        for name, content in page_files("monitor", markdown, "Monitor", {CHART: chart} if chart else {}).items():
            draft.write(name, content)
        draft.write_json(RESULT, result)
    return result, draft.folder
