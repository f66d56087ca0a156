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
# What pandas and R call an index that has no name, as `fold` spells it.
INDEX_NAMES = ("(column_1)", "unnamed:_0", "index", "_index_level_0_")
RUN_NAMES = ("run", "run_id", "trial", "trial_id", "epoch", "seed", "repeat", "repetition", "replicate", "attempt")
_ID_WORDS = {"id", "qid", "uid", "uuid", "hash"}
_ITEM_WORDS = {
    *("text", "question", "item", "problem", "prompt", "sentence", "query", "input", "context", "passage", "image"),
    *("idx", "index", "pid", "patient", "group"),
}
_NOT_ITEMS = {
    *("model", "run", "trial", "class", "label", "category", "experiment", "config", "version", "system", "fold"),
    *("pred", "predicted", "prediction", "answer", "output", "response", "gold", "true", "target", "annotator"),
}
_SAMPLING_WORDS = {"incl", "inclusion", "sampling", "sampled", "sample", "selection"}
_CHANCE_WORDS = {"p", "prob", "probability", "chance", "rate", "fraction", "frac"}
_WEIGHT_WORDS = {"weight", "weights", "wt", "wgt", "ipw"}


@lru_cache(4096)
def fold(name: str) -> str:
    """A column name without the differences that do not matter: case, spaces and hyphens."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def usual_names(role: str) -> tuple[str, ...]:
    return role, *COMMON_NAMES.get(role, ())


@lru_cache(4096)
def name_words(name: str) -> tuple[str, ...]:
    """The words of a name in lower case, split at capitals, digits and punctuation."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def is_like_an_id(name: str) -> bool:
    """Whether it may name an item, as `image_id` does. That of a model, a run or a class names none."""
    words = name_words(name)
    return bool(words) and words[-1] in _ID_WORDS and _NOT_ITEMS.isdisjoint(words) and fold(name) != "question_id"


def is_like_an_item(name: str) -> bool:
    """Whether it may hold the item itself, as `text` does, or name it only if it has many values, as `group` does."""
    return not _ITEM_WORDS.isdisjoint(name_words(name)[-1:]) and _NOT_ITEMS.isdisjoint(name_words(name))


def is_like_a_weight(name: str) -> bool:
    return not _WEIGHT_WORDS.isdisjoint(name_words(name))


def is_like_a_sampling_chance(name: str) -> bool:
    words = set(name_words(name))
    return bool(words & _SAMPLING_WORDS and words & _CHANCE_WORDS) and not is_like_a_weight(name)
