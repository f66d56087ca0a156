"""harn-eval beside a bare script for the same job: interleaved whole-process runs, which must agree."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from data import abstaining, clustered, paired, small_files, spanning, table, table_of, with_ids
from timing import HARN_EVAL, Timed, timed

PEERS = {name: Path(__file__).with_name(f"peer_{name}.py") for name in ("polars", "pandas")}
# All that the pandas peer reads.
PLAIN = ["rounded", "distinct", "million"]
# Each shape's title, its size, and what makes an input of a given size.
SHAPES = {
    "rounded": ("{:,} rows, two decimals", 10_000_000, table),
    "distinct": ("{:,} rows, distinct scores", 10_000_000, lambda rows: table(rows, distinct=True)),
    "abstaining": ("{:,} rows, distinct scores, 2% abstaining", 10_000_000, lambda rows: table_of(abstaining, rows)),
    "ids": ("{:,} rows with a unique text id", 10_000_000, lambda rows: table_of(with_ids, rows)),
    "clusters": ("{:,} rows in clusters of 100", 10_000_000, lambda rows: table_of(clustered, rows)),
    "spanning": ("{:,} rows in clusters that each span the groups", 10_000_000, lambda rows: table_of(spanning, rows)),
    "paired": ("{:,} rows, paired, with cluster, cost and latency", 10_000_000, lambda rows: table_of(paired, rows)),
    "groups": ("{:,} groups of 100 rows", 10_000, lambda groups: table(groups * 100, groups=groups)),
    "files": ("{:,} files of 100 rows", 5_000, small_files),
    "million": ("{:,} rows", 1_000_000, table),
    "million-distinct": ("{:,} rows, distinct scores", 1_000_000, lambda rows: table(rows, distinct=True)),
}


def our_figures(report: dict) -> dict[str, dict]:
    """Under the names that the peer gives them."""
    figures = {}
    sections = (report[name]["groups"] for name in ("selective_risk", "calibration", "risk_coverage"))
    for risk, calibration, curve in zip(*sections, strict=True):
        low, high = calibration["accuracy_cluster_interval"] or (0, 0)
        figures["/".join(risk["key"].values())] = {
            "rows": calibration["rows"],
            "ece": calibration["expected_calibration_error"],
            "brier": calibration["brier"],
            "auroc": calibration["auroc"],
            "aurc": curve["aurc"],
            "accepted": [candidate["accepted"] for candidate in risk["candidates"]],
            "errors": [candidate["errors"] for candidate in risk["candidates"]],
            "bounds": [candidate["error_upper_bound"] for candidate in risk["candidates"]],
            "robust_error": (high - low) / 2 / 1.96,
            "cost": [calibration["cost_usd"][name] for name in ("p50", "p90", "max")],
            "latency_ms": [calibration["latency_ms"][name] for name in ("p50", "p90", "max")],
        }
    for comparison in report["risk_coverage"]["comparisons"]:
        brier = next(each for each in comparison["differences"] if each["metric"] == "brier")
        figures["/".join(comparison["first"]["key"].values())]["brier_gap"] = brier["difference"]
    return figures


def check_agreement(ours: dict[str, dict], theirs: dict[str, dict], has_ties: bool, peer: str) -> None:
    assert ours.keys() == theirs.keys()
    for key, figures in theirs.items():
        figures.pop("robust_error_of_gap", None)  # Our interval is for all the comparisons together.
        tolerances = {
            # The peer breaks ties by row order, where we average over the orders.
            "aurc": 2 / ours[key]["rows"] ** 0.5 if has_ties else 1e-6,
            # MAPIE puts its ten bins' edges at ninths, and closes them on the other side.
            "ece": 3 / ours[key]["rows"] ** 0.5 if peer == "pandas" else 1e-9,
            # Ours is a jackknife over 256 blocks of clusters, which is good to about 5%.
            "robust_error": 0.2 * figures.get("robust_error", 0),
        }
        for name, value in figures.items():
            agree = np.allclose(ours[key][name], value, rtol=0, atol=tolerances.get(name, 1e-6))
            assert agree, f"{key}, {name}: we have {ours[key][name]}, and the peer has {value}"


def measure(path: Path, repeats: int, has_ties: bool, peer: str) -> tuple[list[Timed], list[Timed]]:
    ours, theirs = [], []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            ours.append(timed(HARN_EVAL, path, "grid=fine", "figures=false", f"output={folder}/run"))
            theirs.append(timed(sys.executable, PEERS[peer], path))
            report = json.loads(Path(folder, "run", "report.json").read_bytes())
        check_agreement(our_figures(report), json.loads(theirs[-1].output), has_ties, peer)
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES)
    parser.add_argument("--peer", choices=PEERS, default="polars")
    parser.add_argument("--scale", type=float, default=1, help="a share of each shape's size, such as 0.1")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    possible = PLAIN if options.peer == "pandas" else list(SHAPES)
    if not set(options.shapes or []) <= set(possible):
        parser.error(f"this peer reads only {', '.join(possible)}")
    measure(table(10_000), 1, True, options.peer)  # Warms the disk and bytecode caches of both sides.
    print("| Shape | harn-eval | Peer | Speed | Fastest runs | Memory |\n|---|--:|--:|--:|--:|--:|")
    for shape in options.shapes or possible:
        title, size, make = SHAPES[shape]
        size = round(size * options.scale)
        sides = measure(
            make(size), options.repeats, shape not in ("distinct", "abstaining", "million-distinct"), options.peer
        )
        seconds = [statistics.median(run.seconds for run in runs) for runs in sides]
        memory = [statistics.median(run.megabytes for run in runs) for runs in sides]
        cells = [f"{time:.2f} s, {peak:,.0f} MB" for time, peak in zip(seconds, memory, strict=True)]
        fastest = [min(run.seconds for run in runs) for runs in sides]
        ratios = f"{seconds[1] / seconds[0]:.1f}x | {fastest[1] / fastest[0]:.1f}x | {memory[0] / memory[1]:.0%}"
        print(f"| {title.format(size)} | {' | '.join(cells)} | {ratios} |", flush=True)
    print("\nBoth sides agree on every figure that they share.")


if __name__ == "__main__":
    main()
