"""Synthetic answers for the benchmarks: eight groups, ten labels, and a score that is right as often as it says."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

FOLDER = Path(tempfile.gettempdir()) / "harn-eval-benchmarks"


def answers(rows: int, *, distinct: bool = False, groups: int = 8, seed: int = 0) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    confidence = random.beta(5, 1.2, rows)
    confidence = confidence if distinct else confidence.round(2)
    group, expected = random.integers(groups, size=rows), random.integers(10, size=rows)
    predicted = np.where(random.random(rows) < confidence, expected, (expected + 1) % 10)
    labels = pl.Series([f"class{number}" for number in range(10)])
    return pl.DataFrame(
        {
            "question_id": pl.Series([f"tier{number}" for number in range(groups // 2)]).gather(group // 2),
            "backend": pl.Series(["model-a", "model-b"]).gather(group % 2),
            "expected": labels.gather(expected),
            "predicted": labels.gather(predicted),
            "confidence": confidence,
        }
    )


def cached(name: str, write) -> Path:
    """The file or folder of that name, written first if it is not there."""
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        draft = path.with_name(f"draft-{name}")
        write(draft)
        draft.rename(path)
    return path


def table(rows: int, *, distinct: bool = False, groups: int = 8, seed: int = 0) -> Path:
    name = f"{rows}-{'distinct' if distinct else 'rounded'}-{groups}-{seed}.csv"
    return cached(name, lambda path: answers(rows, distinct=distinct, groups=groups, seed=seed).write_csv(path))


def named(prefix: str, numbers: np.ndarray) -> pl.Series:
    return prefix + pl.Series(numbers).cast(pl.String).str.zfill(8)


def with_ids(rows: int) -> pl.DataFrame:
    return answers(rows).with_columns(id=named("item-", np.random.default_rng(1).permutation(rows)))


def clustered(rows: int, size: int = 100) -> pl.DataFrame:
    """Each cluster lies in one group, and its rows are scattered over the file."""
    frame = answers(rows)
    group = frame.select(pl.struct("question_id", "backend").rank("dense") - 1).to_series().to_numpy()
    number = np.random.default_rng(1).integers(max(rows // size // 8, 1), size=rows)
    return frame.with_columns(cluster=named("conversation-", number * 8 + group))


def abstaining(rows: int) -> pl.DataFrame:
    """Distinct scores, of which 2% are abstentions with no answer."""
    abstained = pl.Series(np.random.default_rng(1).random(rows) < 0.02)
    answered = pl.when(~abstained).then(pl.col("predicted", "confidence"))
    return answers(rows, distinct=True).with_columns(answered.name.keep(), abstained=abstained)


def spanning(rows: int, size: int = 100) -> pl.DataFrame:
    """Each cluster has rows in every group."""
    number = np.random.default_rng(1).integers(max(rows // size, 1), size=rows)
    return answers(rows).with_columns(cluster=named("conversation-", number))


def paired(rows: int) -> pl.DataFrame:
    """Two backends answer the same items, which come in clusters of 50."""
    random, item = np.random.default_rng(1), np.arange(rows) // 2
    return answers(rows).with_columns(
        question_id="tier" + pl.Series(item // 50 % 4).cast(pl.String),
        backend=pl.Series(["model-a", "model-b"]).gather(np.arange(rows) % 2),
        id=named("item-", item),
        cluster=named("conversation-", item // 50),
        cost=random.gamma(2, 0.001, rows).round(6),
        latency_ms=random.lognormal(6, 0.5, rows).round(1),
    )


def table_of(make, rows: int) -> Path:
    return cached(f"{rows}-{make.__name__}.csv", lambda path: make(rows).write_csv(path))


def small_files(files: int) -> Path:
    """A pattern that matches so many files of 100 rows."""

    def write(folder: Path) -> None:
        folder.mkdir()
        for number, part in enumerate(answers(files * 100).iter_slices(100)):
            part.write_csv(folder / f"{number:05}.csv")

    return cached(f"{files}-small-files", write) / "*.csv"
