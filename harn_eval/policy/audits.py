"""Reads audits back: each accepted row's loss, from sheets that are whole and unchanged."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import polars as pl

from harn_eval.checks.mismatched_classes import check_for_verdicts
from harn_eval.contracts.base import by_key, identity
from harn_eval.contracts.events import EventGroup
from harn_eval.formats.batch import Batch, Request
from harn_eval.policy.audit_sheet import AUDIT_BUDGET
from harn_eval.policy.batch_order import Batches
from harn_eval.policy.certified import CertifiedRun
from harn_eval.policy.decide import IS_ACCEPTED, IS_AUDITED, Decider, Reason
from harn_eval.policy.decision_stream import DecisionStream
from harn_eval.refusal import Choice, RefusalError, quote, quote_all
from harn_eval.rows.answers import Answers
from harn_eval.rows.cells import CellReader
from harn_eval.rows.layouts import LABELS
from harn_eval.rows.parse import parse_rows
from harn_eval.scan.sheet import not_a_sample_error, read_restored
from harn_eval.scan.source import Source, read_sources
from harn_eval.sheet_code import AUDIT_ID, LAST_LINE, LINE, MAX_ROWS, POOL_CHECK, SHEET, read_names
from harn_eval.stats.bounds import upper_tail
from harn_eval.tally.cells import SAYS_EVENT, Status
from harn_eval.text import canonicalise, canonicalise_all

# Two honest audits do not agree row for row on this many distinct scores.
_TELLING_SCORES = 10
# A file with no reviewed row was filtered, if chance would give that less often than this.
_BY_CHANCE = 0.001
_NO_FULL_BATCH = (
    "The miss rate is not judged{}. It needs a random batch in which every row has a label, "
    "whether it was cleared, reviewed or flagged."
)
_PENDING = Choice("its labels are still to come", {"data.unlabelled": "pending"})
# `loss` is one row's, and is null until it has a label. `Decided` and `Batches` describe the others.
_SCHEMA = pl.Schema(
    dict.fromkeys(("file", "rows", "cluster", "size", MAX_ROWS), pl.Int64())
    | dict.fromkeys(("score", "loss"), pl.Float64())
    | dict.fromkeys(("sample", "block", "id", AUDIT_ID, SHEET), pl.String())
    | dict.fromkeys(("is_audited", "is_under_cut", "has_review"), pl.Boolean())
    | {"group": pl.UInt32()}
)


class Audits:
    def __init__(self, run: CertifiedRun, decider: Decider, batches: Batches) -> None:
        self._run, self._decider, self._sources = run, decider, batches.sources
        self._audit_spec = cache(partial(run.audit_spec, decider.reader.spec))
        self._not_accepted, self._respelled, self._weights = 0, set[str](), set[str]()
        names = [*run.names(run.label_role), *run.naming_columns, AUDIT_ID, AUDIT_BUDGET, POOL_CHECK]
        # Every column is read, since all the cells of a sheet are checked.
        request = decider.reader.request(names, all_columns=True)
        stream = DecisionStream(decider, request, self._read_restored, sizes_by_source=True)
        frames, lines = [_SCHEMA.to_frame()], []
        for decided in stream.decide_all(self._sources):
            frames.append(self._read_accepted(decided.batch, batches.add(decided)))
            if SHEET in decided.batch.frame:
                lines.append(decided.batch.frame.select(SHEET, LINE, LAST_LINE, decided.rows["file"]).drop_nulls())
        if lines:
            self._refuse_missing_rows(pl.concat(lines))
        self.notes = stream.notes
        if self._not_accepted:
            found = f"{self._not_accepted:,} of the sheets' rows are not accepted, and are left out."
            self.notes.append(f"{found} They were drawn for another policy.")
        if self._respelled:
            found = f"A spreadsheet rewrote the answers {quote_all(sorted(self._respelled))} as plain numbers."
            self.notes.append(f"{found} A label that is the same number is taken to agree with its answer.")
        rows = pl.concat(frames, how="diagonal_relaxed").with_columns(pl.col("rows").fill_null(1))
        self.rows = self._count_each_code_once(rows)
        if len(self._sources) > 1:
            self._check_copies()
        self.events = self._find_events(self.rows) if run.policy.target_miss else self.rows.clear()
        self.rows = self.rows.filter("is_audited")
        if waiting := self.rows.filter(pl.col("loss").is_null())["rows"].sum():
            self.notes.append(
                f"{waiting:,} of the accepted rows have no label yet. An alarm may be late until they do."
            )

    def _find_events(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The events of the fully labelled batches, with a loss of 1 where they were cleared.

        A file that was filtered by its decisions would misstate the miss rate, and so would the labels that came first.
        """
        coverages = pl.Series([group.coverage for group in self._run.policy.groups]).gather(rows["group"])
        rows, is_cleared = rows.with_columns(log_chance=coverages.log()), pl.col("is_under_cut")
        may_be_whole = pl.col("has_review").any() | (pl.sum("log_chance") > math.log(_BY_CHANCE))
        is_unfiltered = (is_cleared.any() & ~is_cleared.all() & may_be_whole).over("file")
        is_unfiltered |= pl.col("file").is_in(self._find_files_with_many_misses(rows))
        full = rows.filter(is_unfiltered, pl.col("loss").is_not_null().all().over("file", "block"))
        has_cut = any(group.clear_below for group in self._run.policy.groups)
        not_sheets = rows.filter(pl.col(AUDIT_ID).is_null())
        left_out = not_sheets.select("file", "block").join(full, ["file", "block"], "anti", nulls_equal=True)
        if has_cut and full.is_empty():
            self.notes.append(_NO_FULL_BATCH.format(""))
        elif has_cut and len(left_out):
            names = left_out.unique(maintain_order=True).rows()
            names_listed = quote_all([block or self._sources[file].name for file, block in names])
            self.notes.append(_NO_FULL_BATCH.format(f" on {names_listed}"))
        return full.filter(pl.col("loss") == 0).with_columns(loss=pl.col("is_under_cut").cast(pl.Float64))

    def _find_files_with_many_misses(self, rows: pl.DataFrame) -> list[int]:
        """Scores that collapse make a whole file look filtered. But no filter puts more events among cleared rows."""
        run, found = self._run, []
        events = by_key(map(EventGroup.model_validate, run.report["events"]["groups"]))
        # For each group, the share of its cleared rows that are events when it just meets its target.
        allowed = [0.0] * len(run.policy.groups)
        for index, rule in enumerate(run.policy.groups):
            if (group := events.get(identity(rule.key))) and group.cleared_share:
                allowed[index] = min((run.policy.target_miss or 0) * (group.base_rate or 0) / group.cleared_share, 1)
        cleared = rows.filter("is_under_cut", pl.col(AUDIT_ID).is_null()).drop_nulls("loss")
        for (file,), some in cleared.partition_by("file", as_dict=True).items():
            size, missed = int(some["rows"].sum()), int(some.filter(loss=0)["rows"].sum())
            expected = (pl.Series(allowed, dtype=pl.Float64).gather(some["group"]) * some["rows"]).sum()
            if missed and upper_tail(missed, size, float(expected) / size) < _BY_CHANCE:
                found.append(file)
        return found

    def _read_restored(self, sources: Sequence[Source], request: Request) -> Iterator[Batch]:
        """The sources' batches, with the cells of a sheet as `apply` wrote them."""
        for saved, batch in read_restored(partial(read_sources, sources), request):
            if batch.find_columns([AUDIT_ID]):
                ours = {found: name for name in (AUDIT_ID, AUDIT_BUDGET) for found in batch.find_columns([name])}
                batch = replace(batch, frame=self._respell_labels(saved, batch.frame).rename(ours))
            yield batch

    def _respell_labels(self, saved: Batch, restored: pl.DataFrame) -> pl.DataFrame:
        """A spreadsheet that turns the answer 007 into 7 does the same to a label of 007, of which we have no copy."""
        answer, label = self._run.column("predicted", saved), self._run.column("expected", saved)
        if self._run.label_role != "expected" or not answer or not label or saved.frame[answer].dtype.is_nested():
            return restored
        original, rewritten, labels = map(canonicalise, (restored[answer], saved.frame[answer], restored[label]))
        agrees = (
            (original != rewritten) & (labels == rewritten) & read_names(saved.frame, AUDIT_ID).is_not_null()
        ).fill_null(False)
        before, after = (text.cast(pl.Float64, strict=False) for text in (original, rewritten.str.replace(",", ".")))
        is_same_number = ((before == after) & (before.abs() < 1e15)).fill_null(False)
        if len(lost := (agrees & ~is_same_number).arg_true()):
            row = lost[0]
            cause = f"a spreadsheet turned the answer {quote(original[row])} into {quote(rewritten[row])}"
            remedy = f"Format the columns {quote_all([answer, label])} as text, and type those cells again."
            detail = f"{saved.locate(row)}: {cause}, and may have changed its label too. {remedy}"
            raise RefusalError("changed_sheet", detail, len(lost))
        self._respelled |= set(original.filter(agrees))
        return restored.with_columns(original.zip_with(agrees, labels).alias(label)) if agrees.any() else restored

    def _read_accepted(self, whole: Batch, rows: pl.DataFrame) -> pl.DataFrame:
        """The accepted rows with their losses. Under `target_miss`, all that the cuts decide, unless it is a sheet."""
        is_wanted = IS_AUDITED
        if self._run.policy.target_miss and AUDIT_ID not in whole.frame:
            is_wanted = pl.col("reason") <= int(Reason.BETWEEN_CUTS)
        wanted = rows.select(is_wanted).to_series()
        if len(to_label := read_names(whole.frame, POOL_CHECK).is_not_null().arg_true()):
            raise not_a_sample_error(whole.locate(to_label[0]), POOL_CHECK)
        if AUDIT_ID in whole.frame:
            self._check_not_accepted(whole, rows["reason"])
        else:
            self._refuse_weighted_rows(whole)
        places = wanted.arg_true()
        if not len(places):
            return _SCHEMA.to_frame()
        batch = replace(whole, frame=whole.frame.filter(wanted), locate=lambda row: whole.locate(places[row]))
        rows = rows.with_columns(is_audited=IS_AUDITED, has_review=~IS_ACCEPTED.all().over("file")).filter(wanted)
        columns = {"loss": self._read_losses(batch, rows)}
        if ids := self._run.id_columns(batch):
            columns["id"] = CellReader(batch, self._decider.reader.spec).joined(ids)
        if AUDIT_ID in batch.frame:
            columns[AUDIT_ID] = read_names(batch.frame, AUDIT_ID)
        columns |= {name: batch.frame[name].cast(_SCHEMA[name]) for name in (SHEET, MAX_ROWS) if name in batch.frame}
        return rows.drop("reason", "is_event", "file_row").with_columns(**columns)

    def _check_not_accepted(self, sheet: Batch, reasons: pl.Series) -> None:
        """A sheet's rows were accepted when they were drawn. Where a code has no copy, the cells may have changed."""
        not_accepted = (reasons != int(Reason.ACCEPTED)) & read_names(sheet.frame, AUDIT_ID).is_not_null()
        not_accepted &= self._match_budget(sheet)
        self._not_accepted += int(not_accepted.sum())
        suspect = not_accepted & reasons.is_in([int(Reason.UNKNOWN_GROUP), int(Reason.CLUSTER_TOO_LARGE)])
        if SHEET in sheet.frame:
            suspect &= sheet.frame[SHEET].is_null()
        if suspect.any():
            cause = "the policy accepts no row of this group or cluster, so a spreadsheet may have changed its name"
            remedy = "Restore the names from decisions.csv, in columns that are formatted as text."
            detail = f"{sheet.locate(suspect.arg_true()[0])}: {cause}. {remedy}"
            raise RefusalError("changed_sheet", detail, int(suspect.sum()))

    def _refuse_weighted_rows(self, batch: Batch) -> None:
        """The monitor takes every row to have had the same chance, as those of its sheets do."""
        names = batch.find_columns(filter(None, [self._run.mapping.get("weight")]))
        if not names:
            return
        self._weights.update(canonicalise(batch.frame[names[0]].unique()).drop_nulls())
        if len(self._weights) > 1:
            cause = f"the rows differ in {quote(names[0])}, so their error is not that of the traffic"
            remedy = "Audit with the sheets of mode=apply. If the rows are a uniform sample, remove that column."
            raise RefusalError("not_a_sample", f"{batch.locate(0)}: {cause}. {remedy}")

    def _match_budget(self, sheet: Batch) -> pl.Series:
        """Say which rows were drawn for the watched threshold. A sample for a lower one serves too, but no other."""
        drawn = sheet.frame.get_column(AUDIT_BUDGET, default=pl.Series().clear(sheet.size)).cast(pl.String)
        is_watched = drawn.eq_missing(self._run.study.budget)
        for name in drawn.filter(~is_watched).unique(maintain_order=True):
            for group, watched in zip(self._run.policy.groups, self._decider.thresholds, strict=True):
                lowest = group.threshold if name is None else group.budgets.get(name)
                if watched is not None and (lowest is None or lowest > watched):
                    drawn_for = "the main threshold" if name is None else f"the budget {quote(name)}"
                    cause = f"this sheet was drawn for {drawn_for}, so it misses answers that are watched"
                    choice = Choice("that is the one to watch", {"budget": name})
                    detail = f"{sheet.locate(drawn.eq_missing(name).arg_true()[0])}: {cause}. Draw one for each budget."
                    raise RefusalError("invalid_options", detail, choices=[choice])
        return is_watched

    def _read_losses(self, batch: Batch, decided: pl.DataFrame) -> pl.Series:
        run, role = self._run, self._run.label_role
        if not (label := run.column(role, batch)):
            cause = (
                f"there is no column of labels, {quote(run.label_column)}, among {quote_all(batch.frame.columns, 30)}"
            )
            remedy = f"Add it, or name it with columns.{role}=COLUMN. Rows with no labels go in monitor.traffic."
            raise RefusalError("missing_label", f"{batch.locate(0)}: {cause}. {remedy}")
        cells = CellReader(batch, self._audit_spec(label, run.column("predicted", batch)))
        try:
            parsed = parse_rows(cells)
        except RefusalError as error:
            raise batch.add_place(error) from None
        rows = parsed.frame
        if parsed.roles.layout is LABELS and not run.study.columns.expected:
            self._check_label_words(batch, parsed.answers, decided["file"], label)
        loss = rows["shortfall" if role == "credit" else "wrong"].cast(pl.Float64)
        if run.policy.target_miss and run.policy.classes:  # A flag is wrong on no event, whatever the model answered.
            says_event = rows[SAYS_EVENT] == int(not run.policy.classes.is_swapped)
            loss = (rows["wrong"] == says_event).cast(pl.Float64)
        if "status" in rows:
            blank = rows["status"] != int(Status.ANSWERED)
            if run.study.data.unlabelled == "refuse":
                remedy = "Label every row: those that people leave for last are not a random few."
                cells.note_fault(
                    blank & decided["is_audited"],
                    "missing_label",
                    label,
                    "is blank, so there is no label",
                    remedy,
                    [_PENDING],
                )
            loss = loss.set(blank, None)
        cells.raise_first_fault()
        return loss

    def _check_label_words(self, batch: Batch, answers: Answers, files: pl.Series, column: str) -> None:
        """Refuse a file whose labels are all in other words than the run's, since every answer would count as wrong."""
        renamed = self._run.setting("data.label_map") or {}
        answer_words = set(canonicalise_all([*renamed])) - set(canonicalise_all([*renamed.values()]))
        rows = pl.DataFrame({"file": files, "answer": answers.predicted, "label": answers.expected}).with_row_index()
        words = pl.col("answer", "label").cast(pl.String).drop_nulls().unique()
        for _, first, said, labels in rows.group_by("file", maintain_order=True).agg(pl.first("index"), words).rows():
            refusal = check_for_verdicts(said, labels, column) if AUDIT_ID in batch.frame else None
            if labels and answer_words.issuperset(labels):
                cause = f"{quote(column)} has only {quote_all(sorted(labels))}, which data.label_map takes for answers"
                remedy = f"Write the labels as the run had them: {quote_all(sorted(set(renamed.values())))}."
                as_answers = Choice("they are in the words of the answers", {"data.label_map": {}})
                refusal = RefusalError("label_mismatch", f"{cause}. {remedy}", choices=[as_answers])
            if refusal:
                refusal.choices.append(Choice("they are the true labels", {"columns.expected": column}))
                raise refusal.at(batch.locate(first))

    def _refuse_missing_rows(self, lines: pl.DataFrame) -> None:
        """The rows that people delete are not a random few. A sheet may be spread over several files."""
        for sheet in lines.partition_by(SHEET):
            last = int(sheet[LAST_LINE][0])
            if missing := sorted(set(range(2, last + 1)) - set(sheet[LINE].cast(pl.Int64))):
                numbers = ", ".join(map(str, missing[:20])) + (" and more" if len(missing) > 20 else "")
                cause = f"its sheet lacks {len(missing):,} of the {last - 1:,} rows that were drawn"
                remedy = "Put them back, or name the file that has them. The same mode=apply writes the same sheet."
                name = self._sources[sheet["file"][0]].name
                detail = f"{name}: {cause}: rows {numbers} of audit.csv as it was written."
                raise RefusalError("changed_sheet", f"{detail} {remedy}", len(missing))

    def _count_each_code_once(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Only its code shows that a row has come before, since ids, scores and clusters can all come again."""
        is_repeat = pl.col(AUDIT_ID).is_not_null() & ~pl.col(AUDIT_ID).is_first_distinct()
        first_times = rows.filter(~is_repeat)
        if len(first_times) == len(rows):
            return rows
        if copies := set(rows["file"].unique()) - set(first_times["file"].unique()):
            detail = f"{self._sources[min(copies)].name}: each of its rows is in an earlier file too. Remove the copy."
            raise RefusalError("repeated_rows", detail)
        loss = pl.when(pl.col(AUDIT_ID).is_null()).then("loss").otherwise(pl.max("loss").over(AUDIT_ID))
        if len(disputed := rows.filter(pl.col("loss") != loss)):
            codes = quote_all(disputed[AUDIT_ID].to_list())
            cause = f"the rows whose {AUDIT_ID} starts {codes} come again with other labels"
            detail = f"{self._sources[disputed['file'][0]].name}: {cause}. Keep one label for each."
            raise RefusalError("repeated_rows", detail, len(disputed))
        self.notes.append(f"{len(rows) - len(first_times):,} of the rows repeat an {AUDIT_ID}, and count once.")
        return rows.with_columns(loss=loss).filter(~is_repeat)

    def _check_copies(self) -> None:
        """Among the files that are not sheets. Their rows all count, since nothing proves that two are the same."""
        rows = self.rows.filter(pl.col(AUDIT_ID).is_null())
        content = pl.struct("group", "score", "loss", "rows", "block", "id", "cluster").hash()
        # A sum of hashes does not depend on the order of the rows.
        files = rows.group_by("file").agg(content=content.sum(), scores=pl.n_unique("score")).sort("file")
        seen, alike = dict[int, str](), []
        for file, digest, scores in files.rows():
            name = self._sources[file].name
            first = seen.setdefault(digest, name)
            if first != name and scores >= _TELLING_SCORES:
                raise RefusalError("repeated_rows", f"{name}: it has the very rows of {first}. Remove the copy.")
            if first != name:
                alike.append(name)
        if alike:
            self.notes.append(
                f"The rows of {quote_all(alike)} equal those of an earlier file. Remove any that is a copy."
            )
        elif again := len(rows.drop_nulls("id").filter(pl.col("file") > pl.min("file").over("id", "group", "score"))):
            found = f"{again:,} of the rows have the id and the score of a row in an earlier file, and count again."
            self.notes.append(f"{found} If the files overlap, remove those rows.")
