"""The keys of a fit that cannot be honoured, whatever the rows."""

from harn_eval.refusal import RefusalError
from harn_eval.study.keys import Study
from harn_eval.study.layers import defaults


def refuse_idle_keys(study: Study) -> None:
    """Before any row is read."""
    fit, has_share = study.fit, study.fit.share != defaults()["fit"]["share"]
    if not fit.signals and (fit.paths or has_share):
        key = "fit.paths" if fit.paths else "fit.share"
        detail = f"{key} would be ignored, since there are no fit.signals. Name some, as in 'fit.signals=[confidence]'."
        raise RefusalError("invalid_options", detail)
    if fit.paths and has_share:
        raise RefusalError("invalid_options", "fit.share would be ignored, since fit.paths fits the score. Remove one.")
    if fit.signals and study.labels_in_turn and not fit.paths:
        raise moving_score(f"method={study.method}")


def moving_score(what: str) -> RefusalError:
    cause = f"with {what}, a score that is fitted on these rows would move with each round of labels"
    return RefusalError("invalid_options", f"fit.signals: {cause}. Fit it on other, labelled rows with fit.paths.")
