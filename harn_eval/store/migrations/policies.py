"""Upgrades a parsed policy.json, and the `reading` that policies and tallies share."""

from typing import Any

Json = dict[str, Any]


def upgrade_policy(policy: Json, report: Json | None = None) -> Json:
    """Return the policy in today's format. `report` is the report.json of its run, where that is at hand."""
    if policy.get("contract") == "harn_eval.policy.v1":
        policy = _upgrade_version_1(policy, report)
    if policy.get("contract") == "harn_eval.policy.v2":
        policy = _upgrade_version_2(policy)
    return policy


def _upgrade_version_2(policy: Json) -> Json:
    reading = dict(policy["reading"])
    upgraded = policy | {"contract": "harn_eval.policy.v3", "reading": reading, "floats_as_stored": True}
    if reading.pop("first_release", False):  # 0.2.0 wrote this entry when it certified a tally of 0.1.0.
        upgraded["outdated_for"] = "model_output"
    return upgraded


def _upgrade_version_1(policy: Json, report: Json | None) -> Json:
    reading, outdated_for = upgrade_first_reading(policy["reading"], policy["group_by"])
    upgraded = policy | {
        "contract": "harn_eval.policy.v2",
        "reading": reading,
        "outdated_for": outdated_for,
        "group_columns_optional": True,
    }
    if report:
        roles = {frozenset(group["key"].items()): group["cluster_by"] for group in report["selective_risk"]["groups"]}
        upgraded["groups"] = [
            group | {"clusters": _describe_clusters(roles.get(frozenset(group["key"].items())))}
            for group in policy["groups"]
        ]
    return upgraded


def _describe_clusters(role: str | None) -> Json | None:
    """0.1.0 drew one row of each cluster, which weighs the clusters equally."""
    if role is None:
        return None
    return {"role": role, "count": "once", "max_rows": None, "declared": False}


def upgrade_first_reading(reading: Json, group_by: list[str]) -> tuple[Json, str]:
    """Return the config keys that score rows as 0.1.0 did, and the rows that no keys can score in that way.

    That release did not normalise options, judged a classifier by its likeliest label whatever it answered, read no
    second score, knew no placeholders, and scored a model's raw output in another way.
    """
    reading = reading | {"data.blank_values": []}
    columns = dict(reading.get("columns", {}))
    is_classifier = True
    if columns.get("probabilities"):
        columns |= {"probability": "none", "confidence": "none", "predicted": "none"}
        reading["data.normalise"] = False
    elif columns.get("probability", "none") != "none":
        columns |= {"confidence": "none", "predicted": "none"}
    else:
        columns["probability"] = "none"
        is_classifier = False
    # Such a run was grouped by the model's answer, but judged the likeliest label and not that answer.
    outdated_for = "all_rows" if is_classifier and "predicted" in group_by else "model_output"
    return reading | {"columns": columns}, outdated_for
