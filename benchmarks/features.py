"""Each feature at two sizes, a factor of ten apart, through the command line and the Python API."""

import argparse
import gzip
import json
import math
import resource
import shutil
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import logs
import numpy as np
import polars as pl
from data import answers, cached, small_files, table
from timing import HARN_EVAL, Timed, timed

import harn_eval

TEXT_SIGNALS = [f"word{number}" for number in range(29)]
# The API's time leaves out imports, as in a notebook. It includes the page.
API = """
import io, json, sys, tempfile, time, harn_eval
from harn_eval.cli.main import main
harn_eval.evaluate([{"correct": 1, "confidence": 1}] * 2).to_markdown()
clock, sys.stdout = getattr(time, sys.argv[1]), io.StringIO()
for path, options in json.loads(sys.argv[2]):
    with tempfile.TemporaryDirectory() as folder:
        start = clock()
        if (mode := options.pop("mode", None)) == "index":  # It has no function of its own.
            result = main(["mode=index", path, "figures=false", f"output={folder}/run"])
        elif mode:
            result = getattr(harn_eval, mode)(options.pop("run"), path, options | {"output": folder + "/run"})
        else:
            result = harn_eval.evaluate(path, {"figures": False} | options)
        if isinstance(result, harn_eval.Refused):
            assert "add the options" in result.detail, result.detail
        elif not mode:
            result._repr_markdown_() if result.study["figures"] else result.to_markdown()
        print(clock() - start, file=sys.__stdout__)
"""


def saved(suffix: str, write):
    return lambda rows: (cached(f"{rows}.{suffix}", lambda path: write(answers(rows), path)), {})


def changed(name: str, change, distinct: bool = False, **options):
    def build(rows: int):
        return cached(f"{rows}-{name}.csv", lambda p: change(answers(rows, distinct=distinct)).write_csv(p)), options

    return build


def plain(distinct: bool = False, **options):
    return lambda rows: (table(rows, distinct=distinct), options)


def numbered(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        id=pl.format("item{}", pl.int_range(pl.len()).over("question_id", "backend")) + pl.col("question_id")
    )


def labels_apart(rows: int):
    def with_ids() -> pl.DataFrame:
        return answers(rows).with_columns(id=pl.format("item{}", pl.int_range(pl.len())))

    labels = cached(f"{rows}-labels.csv", lambda path: with_ids().select("id", "expected").write_csv(path))
    path = cached(f"{rows}-unlabelled.csv", lambda path: with_ids().drop("expected").write_csv(path))
    return path, {"data.labels": str(labels)}


def run_of(name: str, path: Path, *words: str) -> str:
    return str(cached(name, lambda folder: timed(HARN_EVAL, path, "figures=false", *words, f"output={folder}")))


def gated(rows: int):
    return table(rows), {"gate.baseline": run_of(f"{rows}-baseline", table(rows, seed=1))}


def failing_gate(groups: int):
    def worse(path: Path) -> None:
        frame = answers(groups * 1000, groups=groups)
        frame.with_columns(
            predicted=pl.when(noise(frame) < 0.1).then(pl.lit("other")).otherwise("predicted")
        ).write_csv(path)

    baseline = run_of(f"{groups}-groups-baseline", table(groups * 1000, groups=groups, seed=1))
    return cached(f"{groups}-groups-worse.csv", worse), {"gate.baseline": baseline}


def hive(files: int):
    def write(folder: Path) -> None:
        for number, part in enumerate(answers(files * 1000).drop("backend").iter_slices(1000)):
            (place := folder / f"backend=model-{number % 2}" / f"day={number // 2}").mkdir(parents=True)
            part.write_parquet(place / "part.parquet")

    return cached(f"{files}-hive", write), {}


def classifier(classes: int):
    def build(rows: int):
        def write(path: Path) -> None:
            random = np.random.default_rng(2)
            shares = random.dirichlet(np.full(classes, 0.15), rows)
            truth = (shares.cumsum(axis=1)[:, :-1] < random.random((rows, 1))).sum(axis=1)
            columns = {"y_prob": shares[:, 1]} if classes == 2 else {f"p_{n}": shares[:, n] for n in range(classes)}
            pl.DataFrame({"y_true": truth} | columns).write_csv(path)

        options = {"columns.probabilities": {str(n): f"p_{n}" for n in range(classes)}} if classes > 2 else {}
        return cached(f"{rows}-{classes}-classes.csv", write), options

    return build


def probability_lists(rows: int):
    def write(path: Path) -> None:
        frame = pl.read_csv(classifier(10)(rows)[0])
        frame.select("y_true", probs=pl.concat_list(pl.exclude("y_true"))).write_ndjson(path)

    return cached(f"{rows}-probability-lists.jsonl", write), {}


def backends(abstaining: float):
    def build(count: int):
        def write(path: Path) -> None:
            frame, row = answers(count * 2000, distinct=True).drop("question_id"), pl.int_range(pl.len())
            frame = frame.with_columns(backend=pl.format("model{}", row // 2000), id=row % 2000)
            frame.with_columns(abstained=noise(frame) < abstaining).write_csv(path)

        return cached(f"{count}-backends-{abstaining}.csv", write), {}

    return build


def selectors(count: int):
    def write(path: Path) -> None:
        random = np.random.default_rng(3)
        answers(5000).drop("question_id", "backend").with_columns(
            **{name: random.random(5000) for name in names}
        ).write_csv(path)

    names = [f"signal{number}" for number in range(count)]
    return cached(f"{count}-selectors.csv", write), {"selectors": names}


def served(mode: str):
    """The rows are new traffic, or the filled audit sheet of as many accepted rows."""

    def build(rows: int):
        run = run_of("served", table(100_000, seed=1), "target_error=0.15")
        if mode == "apply":
            return table(rows), {"mode": mode, "run": run}
        audit = cached(
            f"{rows}-audit.csv", lambda p: answers(rows * 4).filter(pl.col("confidence") > 0.9)[:rows].write_csv(p)
        )
        return audit, {"mode": mode, "run": run}

    return build


def served_files(mode: str):
    return lambda files: (small_files(files), {"mode": mode, "run": served("apply")(100)[1]["run"]})


def releases(count: int):
    def write(folder: Path) -> None:
        for number in range(count):
            shutil.copytree(run_of(f"release-{number % 4}", table(5000, seed=number % 4)), folder / f"v{number}")

    return cached(f"{count}-releases", write) / "*", {"mode": "index"}


def weighted(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(weight=pl.when(pl.col("confidence") > 0.9).then(20).otherwise(noise(frame).round() + 1))


def weighted_groups(groups: int):
    path = cached(
        f"{groups}-weighted-groups.csv", lambda p: weighted(answers(groups * 100, groups=groups)).write_csv(p)
    )
    return path, {"columns.weight": "weight", "data.max_weight": 20}


def with_percent_signs(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(confidence=pl.format("{}%", pl.col("confidence") * 100))


def with_aliases(frame: pl.DataFrame) -> pl.DataFrame:
    row = pl.int_range(pl.len())
    return frame.with_columns(
        expected=pl.format("['{} {}', 'other']", "expected", row), predicted=pl.format("{} {}", "predicted", row)
    )


def with_clock(frame: pl.DataFrame) -> pl.DataFrame:
    times = pl.datetime(2024, 1, 13) + pl.duration(seconds=pl.int_range(pl.len()) * 30_000_000 // pl.len())
    return frame.with_columns(timestamp=times.dt.strftime("%m/%d/%Y %I:%M:%S %p"))


def frauds(frame: pl.DataFrame) -> pl.DataFrame:
    chance = (1 - pl.col("confidence")) ** 3
    return frame.select("question_id", y_prob=chance, y_true=(noise(frame) < chance).cast(int))


def with_other_names(frame: pl.DataFrame) -> pl.DataFrame:
    named = frame.rename({"expected": "gold_intent", "predicted": "bert_out", "confidence": "bert_p"})
    return named.with_columns(**{f"feature{number}": (noise(frame) * number).round(2) for number in range(1, 21)})


def with_text_signals(frame: pl.DataFrame) -> pl.DataFrame:
    values = np.random.default_rng(4).integers(200, size=(len(TEXT_SIGNALS), len(frame)))
    signals = {name: "v" + pl.Series(each).cast(pl.String) for name, each in zip(TEXT_SIGNALS, values, strict=True)}
    return frame.drop("question_id", "backend").with_columns(**signals)


def graded(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.select("question_id", "backend", "confidence", grade=(pl.col("confidence") ** noise(frame)).round(2))


def finely_graded(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.select("question_id", "backend", "confidence", grade=pl.col("confidence") ** noise(frame))


def five_signals(frame: pl.DataFrame) -> pl.DataFrame:
    row = pl.int_range(pl.len())
    return with_signals(frame).with_columns(age=noise(frame) * row % 97, depth=row % 13)


def with_signals(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(
        length=(noise(frame) * 400).round(), source=pl.format("site{}", pl.int_range(pl.len()) % 7)
    )


def partly_labelled(frame: pl.DataFrame) -> pl.DataFrame:
    return numbered(frame).with_columns(expected=pl.when(noise(frame) < 0.02).then("expected"))


def wide(frame: pl.DataFrame) -> pl.DataFrame:
    text = 'A long prompt, with "quotes" and\na line break. ' * 20
    return frame.with_columns(*(pl.lit(f"value {n}").alias(f"extra{n}") for n in range(50)), prompt=pl.lit(text))


def save_with_responses(frame: pl.DataFrame, path: Path) -> None:
    """As Python's `csv` module saves a model's output: with CRLF, line breaks in cells and text that is not ASCII."""
    text = 'Here\u2019s the "latest" answer.\n\nIt depends on:\n- the café, and\n- the weather. ' * 3
    frame.with_columns(response=pl.lit(text)).write_csv(path, line_terminator="\r\n")


def noise(frame: pl.DataFrame) -> pl.Series:
    return pl.Series(np.random.default_rng(1).random(len(frame)))


FEATURES = {
    "CSV": (1_000_000, plain()),
    "CSV, all distinct": (1_000_000, plain(True)),
    "CSV, gzip": (1_000_000, saved("csv.gz", lambda f, p: p.write_bytes(gzip.compress(f.write_csv().encode(), 1)))),
    "CSV, semicolons, decimal commas, UTF-16": (
        100_000,
        saved("utf16.csv", lambda f, p: p.write_text(f.write_csv(separator=";", decimal_comma=True), "utf-16")),
    ),
    "CSV, CRLF, with responses that are not ASCII": (100_000, saved("responses.csv", save_with_responses)),
    "CSV, distinct percentages with a sign": (100_000, changed("percent", with_percent_signs, True)),
    "Lists of free-text labels": (10_000, changed("aliases", with_aliases)),
    "Time blocks from a 12-hour clock": (100_000, changed("clock", with_clock, time_blocks="month")),
    "JSON Lines": (100_000, saved("jsonl", pl.DataFrame.write_ndjson)),
    "JSON Lines with lists of ten probabilities": (100_000, probability_lists),
    "JSON array": (100_000, saved("json", pl.DataFrame.write_json)),
    "JSON array inside an object": (
        100_000,
        saved("wrapped.json", lambda f, p: p.write_text(f'{{"results": {f.write_json()}}}')),
    ),
    "Parquet": (1_000_000, saved("parquet", pl.DataFrame.write_parquet)),
    "xlsx": (10_000, saved("xlsx", pl.DataFrame.write_excel)),
    "Log of lm-evaluation-harness": (10_000, logs.lm_eval),
    "Log of an OpenAI batch, with labels": (10_000, logs.openai_batch),
    "Log of Inspect": (500, logs.inspect),
    "Log of benchmark runs": (1_000, logs.summaries),
    "Log of extracted documents, 20 cells each": (500, logs.extraction),
    "Wide, with 1 kB of text a row": (20_000, changed("wide", wide)),
    "Small files of 100 rows": (500, lambda files: (small_files(files), {})),
    "Labels joined by id": (100_000, labels_apart),
    "Two models paired by id": (100_000, changed("paired", numbered)),
    "Clusters of 100 rows": (
        100_000,
        changed("clusters", lambda f: f.with_columns(cluster=pl.int_range(pl.len()) // 100)),
    ),
    "Two selectors, all distinct": (
        100_000,
        changed("selectors", lambda f: f.with_columns(age=noise(f)), True, selectors=["confidence", "age"]),
    ),
    "Gate": (100_000, gated),
    "Bonferroni, all distinct": (1_000_000, plain(True, method="bonferroni")),
    "Weights, all distinct": (
        100_000,
        changed("weighted", weighted, True, **{"columns.weight": "weight", "data.max_weight": 20}),
    ),
    "target_miss, all distinct": (100_000, changed("frauds", frauds, True, target_miss=0.1)),
    "The search for columns, among 25": (100_000, changed("unnamed", with_other_names)),
    "An index of releases": (20, releases),
    "Figures": (100_000, plain(figures=True)),
    "Groups of 100 rows": (1_000, lambda groups: (table(groups * 100, groups=groups), {})),
    "Weighted groups of 100 rows": (100, weighted_groups),
    "Thresholds, on 1M rows": (
        1_000,
        lambda count: (table(1_000_000, distinct=True), {"thresholds": {"start": 0, "stop": 1, "step": 1 / count}}),
    ),
    "Credit": (100_000, changed("graded", graded, **{"columns.credit": "grade"})),
    "data.where": (100_000, plain(**{"data.where": {"question_id": ["tier0", "tier1"]}})),
    "A classifier of two classes": (100_000, classifier(2)),
    "A classifier of ten classes": (100_000, classifier(10)),
    "Hive folders of 1,000 rows": (50, hive),
    "A score fitted from three signals": (
        20_000,
        changed("signals", with_signals, True, **{"fit.signals": ["confidence", "length", "source"]}),
    ),
    "A score fitted from 29 signals of 200 words": (
        10_000,
        changed("words", with_text_signals, **{"fit.signals": TEXT_SIGNALS}),
    ),
    "Sequential, 2% labelled": (20_000, changed("pool", partly_labelled, True, method="sequential")),
    "Slices by answer": (100_000, plain(slices=["predicted"])),
    "Apply a policy": (100_000, served("apply")),
    "Monitor audited rows": (2_000, served("monitor")),
    "Apply to small files": (500, served_files("apply")),
    "Monitor small files": (500, served_files("monitor")),
    "A failing gate, groups of 1,000 rows": (10, failing_gate),
    "Backends on the same 2,000 items": (4, backends(0)),
    "Backends that each abstain on 5%": (4, backends(0.05)),
    "Selectors on 5,000 rows": (3, selectors),
}


def command_line(path: Path, options: dict, *words: str, allowed: tuple[int, ...] = (0,)) -> Timed:
    overrides = [f"{key}={json.dumps(value)}".replace('"', "") for key, value in ({"figures": False} | options).items()]
    with tempfile.TemporaryDirectory() as folder:
        return timed(HARN_EVAL, path, *overrides, *words, f"output={folder}/run", allowed=allowed)


def best(path: Path, options: dict, *words: str, allowed: tuple[int, ...] = (0,)) -> float:
    return min(command_line(path, options, *words, allowed=allowed).seconds for _ in range(2))


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def features(only: list[str], cpu: bool, scale: float) -> None:
    print("| Feature | Size | Command line | At 10x | API | At 10x | Memory at 10x |\n|---|--:|--:|--:|--:|--:|--:|")
    for title, (size, build) in FEATURES.items():
        if any(part in title for part in only):
            size = max(round(size * scale), min(size, 4))
            cases, seconds = [build(size), build(size * 10)], []
            for case in cases:
                before = children_cpu()
                run = command_line(*case, allowed=(0, 2, 3, 4) if "search" in title else (0, 3, 4))
                seconds.append(children_cpu() - before if cpu else run.seconds)
            clock = "process_time" if cpu else "perf_counter"
            seconds += map(
                float, timed(sys.executable, "-c", API, clock, json.dumps(cases, default=str)).output.split()
            )
            cells = " | ".join(f"{value:.2f} s" for value in seconds)
            print(f"| {title} | {size:,} | {cells} | {run.megabytes:,.0f} MB |", flush=True)


def with_bad_value(rows: int) -> Path:
    lines, bad = table(rows).read_text().splitlines(), rows * 9 // 10
    lines[bad] = lines[bad].rpartition(",")[0] + ",high"
    return cached(f"{rows}-bad.csv", lambda path: path.write_text("\n".join(lines) + "\n"))


def ratios(scale: float) -> None:
    rows = round(1_000_000 * scale)
    million, large = table(rows), table(10 * rows)
    targets = ",".join(str(step / 100) for step in range(1, 1 + math.ceil(25 * min(scale, 1))))
    credits = changed("credits", finely_graded, **{"columns.credit": "grade"})
    signals = changed("five", five_signals, True, **{"fit.signals": ["confidence", "length", "source", "age", "depth"]})
    cases = {
        "A bad value on line 900,001 of 1M": (best(with_bad_value(rows), {}, allowed=(2,)), million),
        "1M rows in 10,000 clusters": (best(*FEATURES["Clusters of 100 rows"][1](rows)), million),
        "1M distinct credits": (best(*credits(rows)), million),
        "A sequential round on 1M rows": (best(*FEATURES["Sequential, 2% labelled"][1](rows)), million),
        "A score fitted from five signals on 1M rows": (best(*signals(rows)), million),
        "Gating 1M rows against 1M": (best(*gated(rows), allowed=(0, 4)), million),
        "A sweep of 50 jobs over 10M rows": (
            best(large, {}, "-m", f"target_error={targets}", "grid=standard,fine"),
            large,
        ),
    }
    print("\n| Case | Time | The plain run | Ratio |\n|---|--:|--:|--:|")
    plain_runs = {path: best(path, {}) for path in (million, large)}
    for title, (seconds, path) in cases.items():
        print(f"| {title} | {seconds:.2f} s | {plain_runs[path]:.2f} s | {seconds / plain_runs[path]:.1f}x |")


def small_calls(scale: float) -> None:
    labelled = answers(1000)
    judged = labelled.select("confidence", correct=pl.col("expected") == pl.col("predicted"))
    print("\n| `selective_risk_report` on 1,000 rows | Time |\n|---|--:|")
    for title, rows in {"`confidence` and `correct`": judged, "Labels, in eight groups": labelled}.items():
        call = partial(harn_eval.selective_risk_report, rows, {"thresholds": [0.5, 0.8, 0.9, 0.95]})
        print(f"| {title} | {np.median(timeit.repeat(call, number=1, repeat=math.ceil(500 * scale))) * 1e3:.1f} ms |")


def hundred_million() -> None:
    print("\n| 100M Parquet rows | Time | Memory |\n|---|--:|--:|")
    for distinct in (False, True):

        def write(path: Path, distinct: bool = distinct) -> None:
            parts = [
                answers(10_000_000, distinct=distinct, seed=seed).cast({pl.String: pl.Categorical})
                for seed in range(10)
            ]
            pl.concat(parts).lazy().cast({pl.Categorical: pl.String}).sink_parquet(path)

        run = command_line(cached(f"100M-{distinct}.parquet", write), {"grid": "fine"})
        print(f"| {'All distinct' if distinct else 'Two decimals'} | {run.seconds:.1f} s | {run.megabytes:,.0f} MB |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["features", "ratios", "small", "100M"])
    parser.add_argument("--only", nargs="+", default=[""], help="only the features whose title holds one of these")
    parser.add_argument("--cpu", action="store_true", help="CPU time of the features, for a busy machine")
    parser.add_argument("--scale", type=float, default=1, help="a share of each size in features and ratios")
    arguments = parser.parse_args()
    parts = {
        "features": lambda: features(arguments.only, arguments.cpu, arguments.scale),
        "ratios": lambda: ratios(arguments.scale),
        "small": lambda: small_calls(arguments.scale),
        "100M": hundred_million,
    }
    for part in arguments.parts:
        parts[part]()
