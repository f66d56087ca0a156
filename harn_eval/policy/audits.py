"""Reads audits back: each accepted row's loss, and each row only once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import polars as pl

from harn_eval.formats.batch import Batch
from harn_eval.policy.certified import CertifiedRun
from harn_eval.policy.decide import CLUSTER, IS_ACCEPTED, Decided, Decider
from harn_eval.policy.decision_stream import DecisionStream
from harn_eval.policy.new_rows import Source
from harn_eval.policy.reading import AUDIT_BUDGET, CLUSTER_ROWS, LENIENT
from harn_eval.refusal import Choice, RefusalError, listed, quoted
from harn_eval.rows.boundary import checked_rows
from harn_eval.rows.checks import Checker
from harn_eval.rows.finder import ROLES, ColumnFinder
from harn_eval.rows.placeholders import PLACEHOLDERS
from harn_eval.rows.roles import resolve
from harn_eval.scan.sheet import AUDIT_ID, marks, not_a_sample
from harn_eval.study.keys import Study, Tag
from harn_eval.study.layers import study_from
from harn_eval.study.tags import keys_with
from harn_eval.tally.cells import Status
from harn_eval.tally.pool import POOL_CHECK

# Two honest audits do not agree row for row on this many distinct scores.
_TELLING_SCORES = 10
_PENDING = Choice("its labels are still to come", {"data.unlabelled": "pending"})
# `file` is a position in the sources, and `loss` is one row's: null until it has a label.
_SCHEMA = pl.Schema(
    dict.fromkeys(("file", "rows", "cluster", "size"), pl.Int64())
    | dict.fromkeys(("score", "loss"), pl.Float64())
    | dict.fromkeys(("block", "id", AUDIT_ID), pl.String())
    | {"group": pl.UInt32()}
)


class Audits:
    def __init__(self, run: CertifiedRun, decider: Decider, sources: Sequence[Source]) -> None:
        self._run, self._decider, self._sources, self._strays = run, decider, sources, 0
        self._labelled_study = cache(self._study_with)
        names = [*run.names(run.label_role), *run.naming_columns, AUDIT_ID, AUDIT_BUDGET, CLUSTER_ROWS, POOL_CHECK]
        stream, frames = DecisionStream(decider, decider.reader.request(names)), [_SCHEMA.to_frame()]
        self.blocks: set[str] = set()
        for file, source in enumerate(sources):
            for _, decided in stream.decided([source]):
                self.blocks |= set(decided.rows["block"].drop_nulls().unique()) if "block" in decided.rows else set()
                frames += [rows.with_columns(file=file)] if len(rows := self._accepted(decided)) else []
        rows = pl.concat(frames, how="diagonal_relaxed").with_columns(pl.col("rows").fill_null(1))
        self.notes = stream.notes
        if self._strays:
            cause = "They were drawn for another policy, or their cells have changed"
            self.notes.append(f"{self._strays:,} of the sheets' rows are not accepted, and are left out. {cause}.")
        self.rows = self._each_once(rows)
        if len(sources) > 1:
            self._check_copies()
        if waiting := self.rows.filter(pl.col("loss").is_null())["rows"].sum():
            self.notes.append(
                f"{waiting:,} of the accepted rows have no label yet. An alarm may be late until they do."
            )

    def _accepted(self, decided: Decided) -> pl.DataFrame:
        run, whole, accept = self._run, decided.batch, decided.rows.select(IS_ACCEPTED).to_series()
        own = {found: name for name in (AUDIT_ID, AUDIT_BUDGET, CLUSTER_ROWS) for found in whole.present([name])}
        whole = replace(whole, frame=whole.frame.rename(own))  # However a spreadsheet's user has styled them.
        if marks(whole, POOL_CHECK).count():
            raise not_a_sample(whole.locate(0), POOL_CHECK)
        if AUDIT_ID in whole.frame and self._is_of_this_budget(whole):
            self._strays += int((~accept & whole.frame[AUDIT_ID].is_not_null()).sum())
        places, rows = accept.arg_true(), decided.rows.filter(accept).drop("reason")
        if not len(rows):
            return rows
        batch = replace(whole, frame=whole.frame.filter(accept), locate=lambda row: whole.locate(places[row]))
        columns, check = {"loss": self._losses(batch)}, Checker(batch, self._decider.reader.study.data)
        if (ids := run.id_columns(batch)) and run.config.get("columns.cluster") != ["none"]:
            columns["id"] = check.joined(ids)
        if AUDIT_ID in batch.frame:
            columns[AUDIT_ID] = check.text(AUDIT_ID)
            if CLUSTER_ROWS in batch.frame and "size" in rows:  # The sheet holds only a cluster's accepted rows.
                columns["size"] = check.number(CLUSTER_ROWS, True).cast(pl.Int64, strict=False)
                check.raise_first()
        return rows.with_columns(**columns)

    def _is_of_this_budget(self, sheet: Batch) -> bool:
        """A sample of what one threshold accepts also serves a higher threshold, but never a lower one."""
        drawn = sheet.frame.get_column(AUDIT_BUDGET, default=pl.Series([None])).cast(pl.String).unique()
        others = [name for name in drawn if name != self._run.study.budget]
        for name in others:
            for group, watched in zip(self._run.policy.groups, self._decider.thresholds, strict=True):
                lowest = group.threshold if name is None else group.budgets.get(name)
                if watched is not None and (lowest is None or lowest > watched):
                    own = "the main threshold" if name is None else f"the budget {quoted(name)}"
                    detail = (
                        f"{sheet.locate(0)}: this sheet was drawn for {own}, so it misses answers that are watched."
                    )
                    choice = Choice("that is the one to watch", {"budget": name})
                    raise RefusalError("invalid_options", f"{detail} Draw one for each budget.", choices=[choice])
        return not others

    def _study_with(self, label: str, answer: str | None) -> Study:
        """Reads a label as the run did."""
        run, reading = self._run, self._decider.reader.reading
        options: dict[str, Any] = {f"columns.{role}": "none" for role in ROLES} | {"data.blank_values": PLACEHOLDERS}
        options |= {key: reading[key] for key in (*keys_with(Tag.SCORE), "columns.predicted") if key in reading}
        label_keys = (*keys_with(Tag.SPELLING), "credit_range")
        options |= {key: value for key in label_keys if (value := run.setting(key)) is not None}
        if not options.get("columns.probabilities") and options["columns.probability"] == "none":
            options["columns.predicted"] = (
                (answer or run.mapping["predicted"]) if run.label_role == "expected" else "none"
            )
        options["fit.signals"] = self._decider.reader.study.fit.signals
        if run.label_role != "correct":
            options |= {"columns.correct_values": None, "columns.wrong_values": None}
        return study_from(options | LENIENT | {f"columns.{run.label_role}": label, "group_by": []})

    def _losses(self, batch: Batch) -> pl.Series:
        run, role = self._run, self._run.label_role
        if not (label := run.column(role, batch)):
            cause = f"there is no column of labels, {quoted(run.label_column)}, among {listed(batch.frame.columns, 30)}"
            remedy = f"Add it, or name it with columns.{role}=COLUMN. Rows with no labels go in monitor.traffic."
            raise RefusalError("missing_label", f"{batch.locate(0)}: {cause}. {remedy}")
        study = self._labelled_study(label, run.column("predicted", batch))
        check = Checker(batch, study.data)
        try:
            rows = checked_rows(check, resolve(ColumnFinder(study, batch)), study)
        except RefusalError as error:
            raise batch.placed(error) from None
        loss = rows["shortfall" if role == "credit" else "wrong"].cast(pl.Float64)
        if "status" in rows:
            blank = rows["status"] != int(Status.ANSWERED)
            if run.study.data.unlabelled == "refuse":
                remedy = "Label every row: those that people leave for last are not a random few."
                check.refuse(blank, "missing_label", label, "is blank, so there is no label", remedy, [_PENDING])
            loss = loss.set(blank, None)
        check.raise_first()
        return loss

    def _each_once(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A second look at a row or a cluster is no new evidence. Which look counts never depends on a label."""

        def again(name: str, *others: str) -> pl.Expr:
            return pl.col(name).is_not_null() & ~pl.struct(name, *others).is_first_distinct()

        # Ids may start afresh in each file, so across files it takes the same score too.
        same_item = again("id", "group", "file") | again("id", "group", "score")
        in_earlier_file = pl.col("file") > pl.col("file").min().over(CLUSTER)
        repeats = again(AUDIT_ID) | pl.when(pl.col("cluster").is_null()).then(same_item).otherwise(in_earlier_file)
        fresh = rows.filter(~repeats)
        for file in sorted(set(rows["file"].unique()) - set(fresh["file"].unique())):
            cause = "each of its accepted rows, or its cluster, is in an earlier file too"
            remedy = "Remove the copy. If they are other rows, give them ids and clusters of their own."
            raise RefusalError("repeated_rows", f"{self._sources[file].name}: {cause}. {remedy}")
        if left_out := len(rows) - len(fresh):
            self.notes.append(f"{left_out:,} of the rows repeat an audited row or cluster, and are left out.")
        return fresh

    def _check_copies(self) -> None:
        """Among files in which nothing names a row."""
        unnamed = self.rows.filter(pl.all_horizontal(pl.col("id", "cluster", AUDIT_ID).is_null()))
        seen, alike = dict[bytes, str](), []
        for (file,), rows in unnamed.partition_by("file", as_dict=True).items():
            name, content = self._sources[file].name, rows.select("group", "score", "loss", "rows", "block")
            first = seen.setdefault(content.sort(pl.all()).write_csv().encode(), name)
            if first != name and rows["score"].n_unique() >= _TELLING_SCORES:
                raise RefusalError("repeated_rows", f"{name}: it has the very rows of {first}. Remove the copy.")
            alike += [name] * (first != name)
        if alike:
            self.notes.append(f"The rows of {listed(alike)} equal those of an earlier file. Remove any that is a copy.")
