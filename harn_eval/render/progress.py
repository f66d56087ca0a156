"""What more labels would do for a group, in the words that the terminal and the page share."""

from harn_eval.contracts.selective_risk import LabellingGroup
from harn_eval.render import text


def more_labels(group: LabellingGroup, main_target: float) -> str:
    if group.done:
        return "cannot help" if group.outlook == "settled" else "unlikely to help: stop"
    if group.next_target is None:
        first = f"about {group.labels_to_first:,} or more to a first threshold, and " if group.labels_to_first else ""
        return f"{first}up to {text.count(group.labels_at_most)} in all"
    step = f"{text.percent(group.next_coverage)} coverage"
    step += "" if group.next_target == main_target else f" at {text.exact_percent(group.next_target)} error"
    advice = "; stopping here is reasonable" if group.coverage else ""
    if group.labels_to_next is None:
        return f"{step} is possible only if the next labels show fewer errors{advice}"
    estimate = f"about {text.about(group.labels_to_next)} for {step}"
    return f"{estimate}, if it passes at all{advice}" if group.outlook == "doubtful" else estimate
