"""The names that columns usually have, and when two names are the same."""

import re
import unicodedata
from functools import lru_cache

# `score` is not here: it names a grade as often as a confidence.
COMMON_NAMES = {
    "expected": ("true_label", "y_true", "label", "gold", "gold_label", "ground_truth"),
    "predicted": ("pred_label", "y_pred", "prediction", "pred", "predicted_label", "predicted_class", ".pred_class"),
    "correct": ("is_correct",),
    "confidence": ("conf", "confidence_score"),
    "probability": ("y_prob", "y_proba", "y_pred_proba", "y_pred_prob", "y_score", "pred_proba", "proba", "prob"),
    "abstained": ("abstain",),
    "backend": ("model", "model_name", "llm"),
    "id": ("custom_id", "item_id", "sample_id", "example_id"),
    "cluster": ("cluster_id",),
    "document": ("document_id", "doc_id"),
    "cost": ("cost_usd",),
    "time": ("date", "timestamp"),
}
# These can also name a kind of question, or hold a text that comes back by chance.
LOOSE_ITEM_NAMES = ("question", "item", "problem", "prompt")
ITEM_NAMES = (*COMMON_NAMES["id"], "qid", "problem_id", "task_id", "instance_id", "query_id", *LOOSE_ITEM_NAMES)
# What pandas and R call an index that has no name, as `fold` spells it.
INDEX_NAMES = ("(column_1)", "unnamed:_0", "index", "_index_level_0_")
RUN_NAMES = ("run", "run_id", "trial", "trial_id", "epoch", "seed", "repeat", "repetition", "replicate", "attempt")


@lru_cache(4096)
def fold(name: str) -> str:
    """A column name without the differences that do not matter: case, spaces and hyphens."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def usual_names(role: str) -> tuple[str, ...]:
    return role, *COMMON_NAMES.get(role, ())
