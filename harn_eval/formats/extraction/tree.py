"""An extraction as a tree whose leaves carry their confidence, from either layout."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from harn_eval.formats.logs.records import as_confidence
from harn_eval.refusal import RefusalError, quote

PLACEHOLDER_REASON = re.compile(r"default score assigned$|Using default confidence")


class Leaf(NamedTuple):
    # Null where the field is empty.
    value: str | float | None
    confidence: float | None


Tree = dict[str, "Tree"] | list["Tree"] | Leaf


def build_tree(value: Any, parallels: list[Any], path: str = "") -> Tree:
    """Build a value's tree. Its confidences are inline, or at the same place in one of the parallel trees."""
    if isinstance(value, dict) and "_value" in value:
        return build_tree(value["_value"], [*parallels, {"confidence": value.get("_confidence")}], path)
    objects = [node for node in parallels if isinstance(node, dict)]
    if isinstance(value, dict):
        return {
            key: build_tree(item, [node.get(key) for node in objects], join_path(path, key))
            for key, item in value.items()
        }
    if isinstance(value, list) and value:
        # With a different length, nothing says which item a confidence belongs to.
        lists = [node for node in parallels if isinstance(node, list) and len(node) == len(value)]
        return [
            build_tree(item, [node[index] for node in lists], f"{path}[{index}]") for index, item in enumerate(value)
        ]
    stored = [
        node["confidence"] for node in objects if node.get("confidence") is not None and not _is_placeholder(node)
    ]
    confidences = {as_confidence(confidence, f"cell {path}") for confidence in stored}
    if len(confidences) > 1:
        detail = f"cell {quote(path)}: it has the confidences {sorted(confidences)}. Keep one."
        raise RefusalError("invalid_confidence", detail)
    if value == [] and not confidences:
        return []
    is_empty = value == [] or (isinstance(value, str) and not value.strip())
    return Leaf(None if is_empty else value, next(iter(confidences), None))


def _is_placeholder(node: dict[str, Any]) -> bool:
    """Whether this is the 0.5 that AWS IDP gives to a field whose assessment it cannot parse."""
    return "confidence_reason" in node and PLACEHOLDER_REASON.search(str(node["confidence_reason"])) is not None


def has_confidence(node: Any, key: str) -> bool:
    if isinstance(node, dict):
        return isinstance(node.get(key), int | float | str) or has_confidence(list(node.values()), key)
    return isinstance(node, list) and any(has_confidence(item, key) for item in node)


def join_path(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def list_leaves(tree: Tree | None, field: str = "", with_positions: bool = False) -> Iterator[tuple[str, Leaf]]:
    """Yield each leaf with its path: `lines.price`, or with positions `lines[0].price`."""
    if isinstance(tree, Leaf):
        yield field, tree
    elif isinstance(tree, dict):
        for key, item in tree.items():
            yield from list_leaves(item, join_path(field, key), with_positions)
    elif tree:
        for index, item in enumerate(tree):
            yield from list_leaves(item, f"{field}[{index}]" if with_positions else field, with_positions)
