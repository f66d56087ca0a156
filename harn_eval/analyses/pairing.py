"""Finds which groups were asked the same items, and so can be compared."""

from collections import defaultdict

import numpy as np

from harn_eval.certificate.evidence import Evidence, GroupEvidence, find_cluster_role
from harn_eval.contracts.base import Identity, identity
from harn_eval.refusal import RefusalError, quote_all
from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import count_runs, renumber
from harn_eval.threads import map_in_parallel


class Pairing:
    def __init__(self, evidence: Evidence) -> None:
        tally, study = evidence.tally, evidence.study
        self.groups = [each for each in evidence.groups if each.group.rows]
        self.item = "id" if "id" in tally.columns else find_cluster_role(tally.columns, study)
        self.axes: list[str] = []
        self._counted: dict[tuple[int, ...], int] = {}
        if study.compare_by is not None:
            if unknown := [name for name in study.compare_by if name not in tally.group_by]:
                raise RefusalError("invalid_options", f"compare_by: {quote_all(unknown)} must be in group_by too.")
            if study.compare_by and not self.item:
                raise RefusalError("invalid_options", "compare_by needs items to pair. Add columns.id=COLUMN.")
            self.axes = study.compare_by
        elif self.item and len(self.groups) > 1:
            # Ids often start again for each kind of question, so that is never an axis unless it is asked for.
            backend = tally.origin.backend_key
            candidates = [backend] if backend else [name for name in tally.group_by if name != "question_id"]
            self.axes = [
                name
                for name in candidates
                if any(map_in_parallel(self._share_items, self._split([name]), tally.cell_count))
            ]
        self._lacking: dict[Identity, int] = {}
        self._lacking_weight: dict[Identity, float] = {}
        if self.item == "id" and self.axes:
            for peers in self._split(self.axes):
                self._count_lacking(peers)

    def _split(self, axes: list[str]) -> list[list[GroupEvidence]]:
        """Find the sets of two or more groups that differ only in these columns."""
        alike = defaultdict(list)
        for evidence in self.groups:
            alike[tuple(value for name, value in evidence.key.items() if name not in axes)].append(evidence)
        return [peers for peers in alike.values() if len(peers) > 1]

    def _count_items(self, peers: list[GroupEvidence]) -> tuple[int, list[int]]:
        """Count the items that the groups have between them, and those that each has."""
        item, cells, name = self.item or "", [each.group.eligible for each in peers], tuple(map(id, peers))
        if name not in self._counted:
            items = np.concatenate([peer.list_units(item) for peer in cells])
            items.sort(kind="stable")  # Quick, since each part is in order.
            self._counted[name] = count_runs(items)
        return self._counted[name], [peer.count_units(item) for peer in cells]

    def _share_items(self, peers: list[GroupEvidence]) -> bool:
        together, each = self._count_items(peers)
        return together < sum(each)

    def _count_lacking(self, peers: list[GroupEvidence]) -> None:
        together, each = self._count_items(peers)
        if together == min(each):
            return
        cells = [each.group.eligible for each in peers]
        index, count = renumber(np.concatenate([peer.units["id"] for peer in cells]))
        items = np.split(index, np.cumsum([len(peer) for peer in cells])[:-1])

        def sum_lacking(amounts: list[Array]) -> list[float]:
            asked = np.zeros(count)
            for amount, item in zip(amounts, items, strict=True):
                np.maximum(asked, np.bincount(item, amount, count), out=asked)
            return [float(asked[np.bincount(item, minlength=count) == 0].sum()) for item in items]

        names = [identity(each.key) for each in peers]
        self._lacking |= zip(names, map(int, sum_lacking([each.rows for each in cells])), strict=True)
        if weights := [each.rows * each.weight for each in cells if each.weight is not None]:
            for name, lacking, weight, peer in zip(names, sum_lacking(weights), weights, cells, strict=True):
                self._lacking_weight[name] = lacking * float(peer.rows.sum() / weight.sum())

    def lacking(self, evidence: GroupEvidence) -> int:
        """Count the rows of the items that a group lacks, and that those it is compared with have."""
        return self._lacking.get(identity(evidence.key), 0)

    def eligible(self, evidence: GroupEvidence) -> float:
        """Return the denominator of coverage: the group's rows and those that it lacks, by their relative weights."""
        return evidence.group.rows + self._lacking_weight.get(identity(evidence.key), self.lacking(evidence))

    def list_peers(self) -> list[tuple[str, list[GroupEvidence]]]:
        """List each axis with each set of groups that differ on it alone."""
        return [(axis, peers) for axis in self.axes for peers in self._split([axis])]
