"""Decisions on inputs of any size, a batch at a time, with an account of what could not be matched or served."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from harn_eval.certificate.fitting.score import UNSEEN
from harn_eval.formats.batch import Batch, Request
from harn_eval.policy.decide import CLUSTER, Decided, Decider, Reason, add_up_cluster_sizes
from harn_eval.refusal import RefusalError, quote_all
from harn_eval.scan.files import refusing_changes
from harn_eval.scan.source import Source, list_files, read_sources
from harn_eval.sheet_code import SHEET
from harn_eval.tally.cells import KEY, UNITS
from harn_eval.threads import read_ahead

_MOST_NAMED = 5


def _leave_out_sheet_rows(decided: Decided) -> pl.DataFrame:
    """The rows that count towards a cluster's size. Those of a sheet passed the cap when they were drawn."""
    frame = decided.batch.frame
    return decided.rows.filter(frame[SHEET].is_null()) if SHEET in frame else decided.rows


@dataclass
class DecisionStream:
    decider: Decider
    request: Request
    read: Callable[[Sequence[Source], Request], Iterator[Batch]] = read_sources
    # Whether a cluster's name means another cluster in each source, as in the weeks that a monitor is given.
    sizes_by_source: bool = False
    reasons: Counter[Reason] = field(default_factory=Counter)
    # Where the policy has clusters, those of the sources that are being read. Known before the first decision.
    cluster_sizes: pl.DataFrame | None = None
    _unknown: dict[str, None] = field(default_factory=dict)
    # Rows by what they lack: a group's column, or their cluster's.
    _lacking: Counter[str] = field(default_factory=Counter)

    def decide_all(self, sources: Sequence[Source]) -> Iterator[Decided]:
        """Decide every batch. Its rows gain `file`, a position in the sources, and `file_row`, their place in that.

        Where there are clusters the sources are read twice, first for their sizes.
        """
        keys = ("file", *CLUSTER) if self.sizes_by_source else CLUSTER
        with_known, with_unknown = set[int](), set[int]()
        with refusing_changes(list_files(sources)):
            if self.decider.has_clusters:
                first_pass = self._decide(sources, replace(self.request, all_columns=False))
                self.cluster_sizes = add_up_cluster_sizes(map(_leave_out_sheet_rows, first_pass), keys)
            for each in self._decide(sources, self.request):
                each = replace(each, rows=self.decider.apply_caps(each.rows, self.cluster_sizes, keys))
                self._count(each)
                file, reason = each.rows["file"], each.rows["reason"]
                with_known.update(file.filter(reason < int(Reason.UNKNOWN_GROUP)).unique())
                with_unknown.update(file.filter(reason == int(Reason.UNKNOWN_GROUP)).unique())
                yield each
        if strangers := with_unknown - with_known:
            raise self._no_known_group_error(sources[min(strangers)])

    def _decide(self, sources: Sequence[Source], request: Request) -> Iterator[Decided]:
        rows_before = Counter[int]()
        with closing(read_ahead(self.read(sources, request))) as batches:
            for batch in batches:
                files, places = [], []
                for file, rows in batch.sources:
                    files.append(np.full(rows, file))
                    places.append(np.arange(rows_before[file], rows_before[file] + rows))
                    rows_before[file] += rows
                decided = self.decider.decide(batch)
                origin = {"file": np.concatenate(files), "file_row": np.concatenate(places)}
                yield replace(decided, rows=decided.rows.with_columns(**origin))

    def _count(self, decided: Decided) -> None:
        reason, served = decided.rows["reason"], decided.served
        counts = np.bincount(reason.to_numpy(), minlength=len(Reason))
        self.reasons += Counter(dict(zip(Reason, counts.tolist(), strict=True)))
        if not len(served.rows):
            return
        group_by = self.decider.policy.group_by
        if counts[Reason.UNKNOWN_GROUP] and len(self._unknown) < _MOST_NAMED:
            unknown = (reason if served.kept is None else reason.filter(served.kept)) == int(Reason.UNKNOWN_GROUP)
            keys = served.rows.filter(unknown).select(KEY + name for name in group_by).unique(maintain_order=True)
            self._unknown |= {" / ".join(cell or "(blank)" for cell in key): None for key in keys[:_MOST_NAMED].rows()}
        lacks = [
            f"have no column {name!r}, which the policy's groups are named by"
            for name, column in served.roles.groups.items()
            if column is None and name != "predicted"
        ]
        lacks += [
            f"do not name their {role} in {quote_all(names)}, so each is taken as a separate {role}"
            for role, names in self.decider.policy.sizing.items()
            if role in UNITS and role not in served.roles.units
        ]
        self._lacking += Counter(dict.fromkeys(lacks, len(served.rows)))
        if self.decider.policy.fit:
            unseen = ((decided.rows["score"] == UNSEEN) & decided.rows["group"].is_not_null()).sum()
            self._lacking += Counter({"have a signal's value that no fitting row had, and so score 0": int(unseen)})

    def _no_known_group_error(self, source: Source) -> RefusalError:
        policy = self.decider.policy
        known = quote_all([" / ".join(group.key[name] for name in policy.group_by) for group in policy.groups])
        cause = f"no row is of a group that the policy knows. By {quote_all(policy.group_by)}, it knows {known}"
        remedy = (
            f"The rows have {quote_all(list(self._unknown))}. Give them the columns and the names of the run's groups."
        )
        return RefusalError("undeclared_group", f"{source.name}: {cause}. {remedy}")

    @property
    def notes(self) -> list[str]:
        notes = [f"{rows:,} of the rows {lack}." for lack, rows in self._lacking.items()]
        if rows := self.reasons[Reason.UNKNOWN_GROUP]:
            notes.append(f"{rows:,} of the rows name no group that the policy knows: {quote_all(list(self._unknown))}.")
        return notes
