"""Reads the main figures of many run folders, of any release, from their reports alone."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harn_eval.contracts.base import identity
from harn_eval.contracts.releases import Release, ReleaseGroup
from harn_eval.paths import as_local, natural_sort_key
from harn_eval.refusal import RefusalError
from harn_eval.replacement import settled
from harn_eval.store.folder import TALLY, read_manifest
from harn_eval.store.run import HTML_PAGE, REPORT, RunFolder

Json = dict[str, Any]
_REMEDY = "Restore the folder, or leave it out."


def find_folders(patterns: Sequence[str]) -> list[Path]:
    """In the order of the patterns, and of the names that each one matches."""
    found: dict[Path, Path] = {}
    for pattern in (str(as_local(pattern)) for pattern in patterns):
        names = [pattern] if os.path.isdir(pattern) else glob.glob(pattern, recursive=True)  # noqa: PTH112, PTH207
        folders = [Path(name) for name in sorted(names, key=natural_sort_key) if Path(name).is_dir()]
        if not folders:
            raise RefusalError("missing_run", f"{pattern}: there is no such folder. Name the folders of finished runs.")
        for folder in folders:
            found.setdefault(folder.resolve(), folder)
    return list(found.values())


def _index_groups(section: Json | None) -> dict[object, Json]:
    return {identity(group["key"]): group for group in section["groups"]} if section else {}


def _read_groups(report: Json) -> list[ReleaseGroup]:
    certified, calibrated, joint = (_index_groups(report[name]) for name in ("selective_risk", "calibration", "sweep"))
    groups = []
    for rule in report["served"]:
        key = identity(rule["key"])
        chosen = joint[key]["joint_recommendation"] if key in joint else certified[key]["recommendation"]
        figures = calibrated[key]
        groups.append(
            ReleaseGroup(
                key=rule["key"],
                threshold=rule["threshold"],
                clear_below=rule.get("clear_below"),
                bound=None if rule["threshold"] is None else chosen["error_upper_bound"],
                coverage=rule["coverage"],
                answers=figures["scored_rows"],
                error=None if figures["accuracy"] is None else 1 - figures["accuracy"],
                auroc=figures["auroc"],
                ece=figures["expected_calibration_error"],
            )
        )
    return groups


def _read_settings(report: Json) -> Json:
    """templates/index.md.j2 has the words for each of these."""
    study, mapping, certificates = report["study"], report["mapping"], _index_groups(report["selective_risk"]).values()
    has_probabilities = "probability" in mapping or "probabilities" in mapping
    group_targets = {
        identity(rule["key"]): rule["target_error"] for rule in report["served"] if rule.get("target_error")
    }
    return {
        "target": (study["target_error"], study.get("target_miss"), group_targets),
        "delta": study["delta"],
        "method": (study["method"], study["thresholds"] if study["method"] == "bonferroni" else None),
        "groups": sorted(report["accounting"]["groups"][0]["key"]),
        "rows": study["data"].get("where") or None,
        "unit": {(each["cluster_by"], (each.get("clusters") or {}).get("count")) for each in certificates},
        "weights": "weight" in mapping,
        "grades": ("credit" in mapping, study["credit_range"] if "credit" in mapping else None),
        "score": (report.get("fit") or {}).get("signals"),
        "answer": has_probabilities and "predicted" not in mapping,
    }


def read_release(folder: Path, name: str) -> Release | None:
    """None where the folder holds no finished run."""
    manifest = read_manifest(settled(folder))
    if not manifest or TALLY not in manifest["files"]:
        return None
    run = RunFolder(folder, "mode=index")
    run.refuse_edited([REPORT], _REMEDY)
    try:
        report = run.report
        study = report["study"]
        return Release(
            name=name,
            folder=str(folder),
            has_html=HTML_PAGE in manifest["files"],
            date=manifest.get("date"),
            model=" ".join(filter(None, [study["served_model_id"], study["model_revision"]])),
            gate=report["gate"] and report["gate"]["outcome"],
            exploratory=report["plan"]["status"] == "deviates",
            settings=_read_settings(report),
            groups=_read_groups(report),
        )
    except (ValueError, LookupError, TypeError):
        raise RefusalError("damaged_run", f"{folder / REPORT}: the file is damaged. {_REMEDY}") from None
