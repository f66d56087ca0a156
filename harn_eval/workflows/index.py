"""One page for many run folders, of any release, from their reports alone."""

import glob
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harn_eval.contracts.base import identity
from harn_eval.contracts.releases import Release, ReleaseGroup
from harn_eval.paths import as_local, natural_sort_key
from harn_eval.refusal import RefusalError
from harn_eval.render.index import CHART, Index, index_files
from harn_eval.replacement import recover_interrupted_write
from harn_eval.store.folder import TALLY, check_output, drafting, read_manifest
from harn_eval.store.run import HTML_PAGE, REPORT, RunFolder
from harn_eval.study.keys import Study

Json = dict[str, Any]
_REMEDY = "Restore the folder, or leave it out."


def write_index(study: Study) -> Index:
    if not study.data.paths:
        raise RefusalError("missing_run", "mode=index needs run folders, as in 'releases/*'. Name them.")
    output = study.output_folder
    # The index may stand among its runs, where the same pattern matches what it wrote last time.
    written = [output.resolve(), (output / CHART).parent.resolve()] if output else []
    check_output(output, [], "index")
    folders = [folder for folder in _find_folders(study.data.paths) if folder.resolve() not in written]
    paths = [Path(os.path.abspath(folder)) for folder in folders]  # noqa: PTH100 (a link keeps its name)
    top = os.path.commonpath([path.parent for path in paths] or [Path()])
    names = [path.relative_to(top).as_posix() for path in paths]
    found = {name: _read_release(folder, name) for name, folder in zip(names, folders, strict=True)}
    releases = [release for release in found.values() if release]
    if not releases:
        remedy = "Name the folders that runs wrote; in a sweep, those of its jobs."
        raise RefusalError("missing_run", f"mode=index: none of these folders holds a finished run. {remedy}")
    with drafting(output) as draft:
        draft.notes["mode"] = "index"
        index = Index(study.title, releases, [name for name, release in found.items() if not release], draft.folder)
        for name, content in index_files(index, with_chart=study.figures).items():
            draft.write(name, content)
    return replace(index, folder=draft.folder)


def _find_folders(patterns: Sequence[str]) -> list[Path]:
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


def _read_release(folder: Path, name: str) -> Release | None:
    """None where the folder holds no finished run."""
    manifest = read_manifest(recover_interrupted_write(folder))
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
