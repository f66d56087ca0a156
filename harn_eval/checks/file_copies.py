"""Finds a file that repeats another, which would double the evidence without adding any."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import polars as pl

from harn_eval.column_names import fold
from harn_eval.formats.batch import could_keep
from harn_eval.formats.chunks import as_openable_path, read_chunks
from harn_eval.formats.logs.lm_eval import STARTED, add_exclusion, read_path_columns
from harn_eval.hashing import sha256
from harn_eval.paths import make_portable, make_relative
from harn_eval.refusal import Choice, RefusalError
from harn_eval.rows.spec import ReadSpec
from harn_eval.tally.cells import NUMBER, SELECTOR, WORD
from harn_eval.tally.model import Tally
from harn_eval.tally.origin import Input

# Files with fewer rows and fewer scores than these can be equal by chance.
_MANY_ROWS = 50
_MANY_SCORES = 10
_FIRST_ROWS = 1000


@dataclass(frozen=True)
class _Opening:
    """A file's first rows as they were read, which is the same in every format."""

    digest: bytes
    scores: int


@dataclass
class FileCopies:
    """What tells each input file from the others."""

    # By absolute path.
    file_spans: dict[str, _Opening] = field(default_factory=dict)
    # The files of answers that stored tallies were made from, each with its tally.
    tallied: list[tuple[Input, str]] = field(default_factory=list)

    def add_rows(self, rows: pl.DataFrame, file_spans: dict[str, slice]) -> None:
        if not file_spans:
            return
        rows = rows.head(max(span.start for span in file_spans.values()) + _FIRST_ROWS)
        # `status` is there only if some row of the batch needs it.
        hashes = rows.drop("status", strict=False).hash_rows().to_numpy()
        scores = rows.select(
            name for name in rows.columns if name == "confidence" or name.startswith((SELECTOR, NUMBER, WORD))
        )
        score_hashes = scores.hash_rows().to_numpy()
        for path, span in file_spans.items():
            digest = hashlib.sha256(hashes[span][:_FIRST_ROWS].tobytes()).digest()
            self.file_spans[path] = _Opening(digest, len(set(score_hashes[span][:_FIRST_ROWS].tolist())))

    def add_tally(self, tally: Tally, place: str) -> None:
        self.tallied += [(item, place) for item in tally.origin.answer_files]

    def merge(self, other: "FileCopies") -> None:
        self.file_spans |= other.file_spans
        self.tallied += other.tallied

    def refuse(self, answers: list[Input]) -> None:
        named = [(item, f"{item.path} (which {place} already counts)", None) for item, place in self.tallied]
        # An absolute path is its own key, which spares making a Path for each of many files.
        find = self.file_spans.get
        given = [(item, item.path, find(item.path) or find(str(Path(item.path).absolute()))) for item in answers]
        alike: Counter[Hashable] = Counter((item.rows, opening) for item, _, opening in given if opening)
        seen: dict[Hashable, str] = {}
        for item, name, opening in (*named, *given):
            fingerprints = list(_fingerprints(item, opening if alike[item.rows, opening] > 1 else None))
            if other := next((seen[each] for each in fingerprints if each in seen), None):
                remedy = "Leave one out, or if they really are different answers, put them in one file."
                raise RefusalError("duplicate_file", f"{name} is a copy of {other}. {remedy}", item.rows)
            seen |= dict.fromkeys(fingerprints, name)
        for (earlier, place), item in product(self.tallied, answers):
            if _has_grown_into(earlier, item):
                detail = f"{item.path} starts with the {earlier.rows:,} rows that {place} already counts."
                raise RefusalError("duplicate_file", f"{detail} Leave the tally out.", earlier.rows)


def _has_grown_into(earlier: Input, item: Input) -> bool:
    is_suspect = Path(earlier.path).name == Path(item.path).name and 0 < earlier.size < item.size
    return is_suspect and sha256(as_openable_path(item.path), earlier.size) == earlier.sha256


def _fingerprints(item: Input, shared: _Opening | None) -> Iterator[Hashable]:
    """What only a copy has in common with this file. `shared` is its opening, if another file has it too."""
    yield item.sha256 if item.rows >= _MANY_ROWS else (item.sha256, make_portable(item.path))
    if item.rows < _MANY_ROWS and Path(item.path).is_absolute() and not make_relative(item.path):
        parts = Path(item.path).parts  # A tally may have stored it with some of its folders.
        yield from ((item.sha256, str(Path(*parts[start:]))) for start in range(1, len(parts) - 1))
    if shared and shared.scores >= _MANY_SCORES:
        yield item.rows, shared
    elif shared and item.rows >= _MANY_ROWS:
        unpacked = hashlib.sha256()
        for chunk in read_chunks(Path(item.path)):
            unpacked.update(chunk)
        yield unpacked.hexdigest()


def refuse_reruns(files: Mapping[Path, tuple[str, str | None]], spec: ReadSpec) -> None:
    """lm-evaluation-harness saves a second run of a task beside the first. `files` gives names and backends."""
    told_apart = {"started", "file"} & set(map(fold, [*(spec.group_by or []), *(spec.columns.run or [])]))
    if told_apart or spec.data.format not in (None, "lm_eval"):
        return
    runs: defaultdict[tuple[Path, str], dict[str, Path]] = defaultdict(dict)
    for path, (name, backend) in files.items():
        if STARTED.match(path.name) and could_keep(
            spec.data.where, (columns := read_path_columns(path, backend)) | {"file": name}
        ):
            runs[path.parent, columns["question_id"]][columns["started"]] = path
    if not (repeated := next((paths for paths in runs.values() if len(paths) > 1), None)):
        return
    first, second, *_ = repeated.values()
    earlier = [files[paths[started]][0] for paths in runs.values() for started in sorted(paths)[:-1]]
    default_groups = ["question_id", *(["backend"] if files[first][1] else [])]
    group_by = default_groups if spec.group_by is None else spec.group_by
    choices = [
        Choice("only the latest run of each task counts", add_exclusion(spec.data.where, "file", earlier)),
        Choice("each run is to be judged apart", {"group_by": [*group_by, "started"]}),
        Choice("they repeat one setup, or each hold a part of it", {"columns.run": "started"}),
    ]
    raise RefusalError("duplicate_file", f"{first} and {second.name} are two runs of one task.", choices=choices)
