"""How a group's dependent rows are counted, and which clusters are small enough for its policy to serve."""

import math

import numpy as np

from harn_eval.contracts.selective_risk import Clusters
from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import renumber
from harn_eval.tally.cells import Cells, Status, number_runs


def _count_served_rows(cells: Cells) -> Array:
    """Count each cell's rows that a policy will see: those with an answer or an abstention."""
    return np.asarray(cells.rows * ((cells.status <= Status.ABSTAINED) | (cells.status == Status.UNJUDGED)))


def count_cluster_rows(cells: Cells, role: str) -> Array:
    if not cells.status.any():
        return cells.sum_by_unit(role)[0]
    index, count = cells.number_units(role)
    return np.bincount(index, _count_served_rows(cells), count)


def _measure_longest_runs(cells: Cells, role: str) -> Array:
    """Count the rows of each cluster's longest run."""
    (cluster, clusters), (name, names) = cells.number_units(role), cells.number_units("run")
    run, runs = renumber(cluster.astype(np.int64) * names + name)
    cluster_of_run, longest = np.zeros(runs, np.int64), np.zeros(clusters)
    cluster_of_run[run] = cluster
    np.maximum.at(longest, cluster_of_run, np.bincount(run, _count_served_rows(cells), runs))
    return longest


def with_run_cap(cells: Cells, clusters: Clusters) -> Clusters:
    """Add a cap on one run, where clusters were run several times. It is the longest run that the sample vouches for.

    Three runs of ten fields make thirty rows, but say nothing of a document that has thirty in one.
    """
    if not (clusters.max_rows and clusters.role != "id" and "run" in cells.units):
        return clusters
    sizes, longest = count_cluster_rows(cells, clusters.role), _measure_longest_runs(cells, clusters.role)
    has_reruns = bool((longest < sizes).any())
    if has_reruns and "document" in cells.units:
        has_reruns = number_runs(cells)[1] > cells.count_units("document")
    if not has_reruns:
        return clusters.model_copy(update={"max_run_rows": None})
    # A cluster that its runs took over the cap is not tested, so one run of that length must not be served.
    untested = longest[sizes > clusters.max_rows].min(initial=math.inf)
    cap = int(longest[longest < untested].max(initial=1))
    is_redundant = cap == clusters.max_rows and not clusters.declared
    return clusters.model_copy(update={"max_run_rows": None if is_redundant else cap})


def count_sampled_caps(clusters: Clusters) -> int:
    """Count the caps that were read off the sample. A cap of 1 does not count, since none could be smaller."""
    caps = [clusters.max_run_rows] if clusters.declared else [clusters.max_rows, clusters.max_run_rows]
    return sum(cap is not None and cap > 1 for cap in caps)


def within_caps(cells: Cells, sizes: Array, clusters: Clusters) -> Array:
    """Say for each cluster, given its size, whether a policy serves it."""
    fits = sizes <= (clusters.max_rows or math.inf)
    if not clusters.max_run_rows:
        return fits
    return fits & (
        (_measure_longest_runs(cells, clusters.role) if "run" in cells.units else sizes) <= clusters.max_run_rows
    )


def repeats_unevenly(cells: Cells) -> bool:
    """Whether some ids have more rows than others, for a reason that no `run` column gives."""
    index, count = cells.number_units("id")
    # A file of labels can bring ids that were never answered.
    rows = np.bincount(index, cells.rows, count)[count_cluster_rows(cells, "id") > 0]
    if not len(rows) or rows.min() == rows.max():
        return False
    return "run" not in cells.units or bool(_measure_longest_runs(cells, "id").max() > 1)
