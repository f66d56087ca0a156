"""A group's two verdicts, in words: why it has no threshold, and whether its score can order a review queue."""

from markupsafe import Markup

from harn_eval import rules
from harn_eval.contracts.selective_risk import NoThreshold
from harn_eval.render import text
from harn_eval.render.markup import say
from harn_eval.render.views import GroupView

_RANKING = {"ranks": "Yes", "does_not_rank": "No", "unclear": "Unclear"}

_WITHDRAWN: dict[str | None, str] = {
    "refuted_by_holdout": "the holdout refutes it",
    "unread_runs": "some runs are unread",
    "accepted_rows_only": "the rows are only those that the baseline accepts",
}


def why_not(view: GroupView) -> str:
    """With no number of the group's own, so that a reason which groups share can be said once."""
    found, certificate = view.recommendation, view.certificate
    reason = found.reason if isinstance(found, NoThreshold) else None
    if not view.accounting.rows or not certificate:
        return "no rows"
    if reason == "known_only_from_label":
        return "the group is known only from the label"
    if view.withdrawn and view.served:
        return _WITHDRAWN[view.served.reason]
    if certificate.recommendation:
        return "it passes only if this job was chosen in advance"
    if view.too_few:
        return f"too few {view.unit}s"
    if reason == "no_accepted_rows":
        return "no answer reaches a threshold"
    if view.calibration and view.calibration.left_out:
        return "there are too few labels so far"
    if certificate.advice and certificate.advice.labels_needed:
        return f"too close to prove on so few {view.unit}s"
    return "the error is too high"


def smallest_target(view: GroupView) -> str | None:
    """That these rows would meet."""
    advice = view.certificate and view.certificate.advice
    return text.bound(advice.smallest_target) if advice and advice.smallest_target and not view.too_few else None


def queue(view: GroupView) -> str:
    """In a word or a few."""
    c = view.calibration
    if not c:
        return text.UNDEFINED
    if c.ranking in _RANKING:
        doubt = ", provisionally" if c.ranking == "ranks" and c.descriptive else ""
        return _RANKING[c.ranking] + (", on few errors" if c.ranking_in_doubt else doubt)
    if c.left_out:
        return "Unmeasured: not every row is labelled"
    if c.ranking_left_out:
        return "Unmeasured: the rows are graded, not right or wrong"
    if not c.scored_rows:
        return "Unmeasured: no answers"
    if not c.wrong_rows or not c.correct_rows:
        return f"Unmeasured: {'no right answers' if c.wrong_rows else 'no errors to rank'}"
    return "Unmeasured: too few answers"


def queue_in_full(view: GroupView) -> Markup:
    c = view.calibration
    if not c or c.ranking not in _RANKING:
        return say("{}", queue(view))
    verdict = say("**{}**{}", _RANKING[c.ranking], ", provisionally" * (c.ranking == "ranks" and c.descriptive))
    # Beside a grade, `wrong_rows` is lost credit.
    errors = view.review.errors if view.review else round(c.wrong_rows)
    doubt = ", too few to be sure" * c.ranking_in_doubt
    if c.ranking == "does_not_rank" and "degenerate" in c.flags:
        doubt = f", scores in {c.bin_coverage} of {rules.BINS} bins"
    sentence = "{}: AUROC {} on {}{} (0.5 is chance; 1 puts every error first)"
    return say(sentence, verdict, text.number(c.auroc), text.plural(errors, "error"), doubt)
