"""Splits the rows into those that fit a score and those that certify it. Labels and row order play no part."""

import hashlib
import json
from dataclasses import dataclass, replace

import numpy as np

from harn_eval.certificate.evidence import Evidence, find_cluster_role
from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import hash_with_seed, renumber
from harn_eval.tally.cells import EXCLUSIONS, NUMBER, UNITS, WORD, Cells
from harn_eval.tally.model import Group, Tally

# Ids that tie more than this share of the clusters into one component start again in each cluster, and name no item.
_LARGEST_COMPONENT = 0.1


@dataclass(frozen=True)
class Split:
    fitting: Tally
    certifying: Tally
    # The roles whose equal values are on one side.
    by: list[str]


def split(evidence: Evidence) -> Split:
    tally, share, seed = evidence.tally, evidence.study.fit.share, evidence.study.seed
    roles, units = _choose_units(evidence)
    sides = []
    for number, group in enumerate(tally.groups):
        cells = group.cells
        if roles:
            fits = hash_with_seed(units[number], seed) < np.uint64(share * 2**64)
            rows, wrong = cells.rows * fits, cells.wrong * fits
        else:
            rows, wrong = _draw_rows(group, share, seed)
        rows = rows * (cells.status < EXCLUSIONS[0])  # Runs that were lost bear on the certificate, so it keeps them.
        sides.append((_take_rows(group, rows, wrong), _take_rows(group, cells.rows - rows, cells.wrong - wrong)))
    fitting, certifying = (replace(tally, groups=list(groups)) for groups in zip(*sides, strict=True))
    return Split(fitting, certifying, roles)


def _take_rows(group: Group, rows: Array, wrong: Array) -> Group:
    kept, kind = np.flatnonzero(rows), group.cells.rows.dtype
    columns = group.cells.columns | {"rows": rows.astype(kind), "wrong": wrong.astype(kind)}
    return replace(group, cells=Cells.of({name: values[kept] for name, values in columns.items()}))


def _choose_units(evidence: Evidence) -> tuple[list[str], list[Array]]:
    """Choose the roles by which rows are split, and for each group the hash that decides each cell's side."""
    groups, columns = evidence.tally.groups, evidence.tally.columns
    role = find_cluster_role(columns, evidence.study)
    if role is None:  # The rows are declared independent. An id still keeps an item on one side in every group.
        naming = (name for name in reversed(UNITS) if name in columns)
        role = next((name for name in naming if all(g.eligible.number_units(name)[1] == g.rows for g in groups)), None)
        return ([role], [group.cells.units[role] for group in groups]) if role else ([], [])
    hashes = [group.cells.units[role] for group in groups]
    if role == "id" or "id" not in columns:
        return [role], hashes
    components, largest = _connect_clusters(
        np.concatenate(hashes), np.concatenate([group.cells.units["id"] for group in groups])
    )
    if largest > _LARGEST_COMPONENT and not any(group.cluster_by == "id" for group in evidence.groups):
        return [role], hashes
    return [role, "id"], np.split(components, np.cumsum(list(map(len, hashes)))[:-1])


def _connect_clusters(clusters: Array, ids: Array) -> tuple[Array, float]:
    """Join clusters that share an id into connected components, each named by its least cluster.

    Return each cell's component, and the largest one's share of the clusters: 0 if none were joined.
    """
    from scipy.sparse import coo_array, csgraph

    (names, cluster), (item, items) = np.unique(clusters, return_inverse=True), renumber(ids)
    known, nodes = (ids >= 0) & (clusters >= 0), len(names) + items
    links = coo_array((np.ones(known.sum(), bool), (cluster[known], len(names) + item[known])), (nodes, nodes))
    component = csgraph.connected_components(links, directed=False)[1][: len(names)]
    _, first, component, sizes = np.unique(component, return_index=True, return_inverse=True, return_counts=True)
    return names[first][component][cluster], sizes.max() / len(names) if sizes.max() > 1 else 0.0


def _draw_rows(group: Group, share: float, seed: int) -> tuple[Array, Array]:
    """Draw how many of each cell's rows fit, and how many of those are wrong, as if each row had tossed a coin.

    The coins depend on the rows, or one unlucky seed would tilt every sample of a population in the same way.
    """
    cells, salt = group.cells, hashlib.sha256(json.dumps([seed, group.key], sort_keys=True).encode())

    def make_coins(*columns: Array) -> np.random.RandomState:  # Unlike a Generator's, its draws never change.
        for values in columns:
            salt.update(np.ascontiguousarray(values).data)
        return np.random.RandomState(np.frombuffer(salt.digest(), "<u4"))

    signals = [values for name, values in cells.columns.items() if name.startswith((NUMBER, WORD))]
    rows = make_coins(cells.rows, *signals).binomial(cells.rows, share)
    wrong = np.where(cells.wrong == cells.rows, rows, 0)
    mixed = (rows > 0) & (cells.wrong > 0) & (cells.wrong < cells.rows)
    wrong[mixed] = make_coins(cells.wrong).hypergeometric(
        cells.wrong[mixed], (cells.rows - cells.wrong)[mixed], rows[mixed]
    )
    return rows, wrong
