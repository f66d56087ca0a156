"""Checks thresholds on rows that played no part in choosing them."""

import numpy as np
import polars as pl

from harn_eval.certificate.evidence import Evidence, GroupEvidence, cluster_role, describe, identity
from harn_eval.contracts.policy import PolicyGroup
from harn_eval.contracts.selective_risk import Holdout, HoldoutGroup
from harn_eval.refusal import RefusalError, listed
from harn_eval.stats.bounds import upper_tail
from harn_eval.stats.counts import Array
from harn_eval.tally.model import Key, Status, Tally
from harn_eval.tally.text import JOINER


def check_thresholds(
    thresholds: list[tuple[Key, float | None]],
    rows: Tally,
    subjects: list[GroupEvidence],
    target: float,
    delta: float,
) -> Holdout:
    """An exact binomial test of each threshold at delta / groups."""
    found, groups = {identity(subject.group.key): subject for subject in subjects}, []
    for key, threshold in thresholds:
        subject, accepted, errors = found.get(identity(key)), 0, 0
        if subject and threshold is not None:
            # Only a label can refute a threshold, so here a pending row does not count against it.
            accepted, errors = (int(count[0]) for count in subject.sample.at_best.accepted(np.array([threshold])))
        p_value = upper_tail(errors, accepted, target)
        groups.append(
            HoldoutGroup(
                key=key,
                threshold=threshold,
                rows=subject.sample.size if subject else 0,
                accepted=accepted,
                errors=errors,
                p_value=p_value,
                consistent=p_value > delta / len(thresholds),
            )
        )
    return Holdout(corpus_digest=rows.digest, target_error=target, groups=groups, budgets={})


def holdout(evidence: Evidence, proposed: list[PolicyGroup], rows: Tally) -> Holdout:
    study = evidence.study
    known = {identity(group.key) for group in proposed}
    if strays := [group for group in rows.groups if identity(group.key) not in known]:
        cause = f"the holdout has groups that the calibration rows lack: {listed([describe(g.key) for g in strays])}"
        remedy = "Give both the same group columns, and declare such groups in `groups`."
        raise RefusalError("undeclared_group", f"holdout.paths: {cause}. {remedy}", sum(g.rows for g in strays))
    _refuse_overlap(evidence, rows)
    subjects = [GroupEvidence(group, study) for group in rows.groups]

    def check(budget: str | None, target: float) -> Holdout:
        thresholds = [(group.key, group.budgets[budget] if budget else group.threshold) for group in proposed]
        return check_thresholds(thresholds, rows, subjects, target, study.delta)

    budgets = {name: check(name, target).groups for name, target in (study.budgets or {}).items()}
    return check(None, study.target_error).model_copy(update={"budgets": budgets})


def _answer_files(tally: Tally, has_labels: bool) -> set[str]:
    """Their hashes. Files of labels, which both sides may share, are listed after those that hold the rows."""
    hashes, unplaced = set(), tally.rows - sum(group.by_status[Status.MISSING] for group in tally.groups)
    for item in tally.origin.inputs:
        if has_labels and unplaced <= 0:
            break
        hashes.add(item.sha256)
        unplaced -= item.rows
    return hashes


def _units(tally: Tally, role: str) -> pl.DataFrame:
    """The units that a tally has rows of. An id may start again in each question; a cluster may not."""
    found: dict[str, list[Array]] = {}
    for group in tally.groups:
        question = group.key.get("question_id", "") if role == "id" else ""
        # A shared file of labels leaves the other side's ids here as missing answers.
        found.setdefault(question, []).append(group.eligible[role][group.eligible["status"] != Status.MISSING])
    return pl.concat(
        tally.names[role].gather(np.unique(np.concatenate(units))).to_frame().with_columns(question=pl.lit(question))
        for question, units in found.items()
    )


def _refuse_overlap(evidence: Evidence, rows: Tally) -> None:
    tally, study = evidence.tally, evidence.study
    shared_files = _answer_files(tally, bool(study.data.labels)) & _answer_files(rows, bool(study.holdout.labels))
    if rows.digest == tally.digest or shared_files:
        cause = "it shares a file with the calibration rows, or has the very same outcomes"
        remedy = "Use rows that were set aside; an `id` column shows that they are."
        raise RefusalError("holdout_overlap", f"holdout.paths: {cause}. {remedy}", rows.rows)
    for role in dict.fromkeys(("id", cluster_role(tally.columns, study))):
        if role is None or role not in tally.names:
            continue
        if role not in rows.names:
            detail = f"holdout.paths: the holdout has no `{role}`, so it cannot be shown disjoint. Add that column."
            raise RefusalError("holdout_overlap", detail, rows.rows)
        common = _units(rows, role).join(_units(tally, role), on=[role, "question"], how="semi")[role].unique().sort()
        if len(common):
            names = listed([name.replace(JOINER, " / ") for name in common])
            remedy = f"Split the rows by {role}. If it starts again in each set, use 'columns.{role}=[SET,ITEM]'."
            detail = (
                f"holdout.paths: the holdout shares {len(common):,} of `{role}` with the calibration rows: {names}."
            )
            raise RefusalError("holdout_overlap", f"{detail} {remedy}", len(common))
