"""Parses small CSV files that share a header as one text, since a file has a fixed cost that dwarfs its rows'."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from harn_eval.formats.batch import Batch, Request
from harn_eval.formats.columns import Picker
from harn_eval.formats.csv.layout import find_table
from harn_eval.formats.csv.reader import parse_regular_rows
from harn_eval.formats.csv.records import Block
from harn_eval.formats.stream import count_byte
from harn_eval.refusal import RefusalError


def read_together(paths: Sequence[Path], request: Request) -> dict[Path, Batch]:
    """The batch of each file that is plainly regular. The others are left to their reader, which words any refusal."""
    batches: dict[Path, Batch] = {}
    texts = [(path, text) for path in paths if (text := _read_plain_text(path))]
    for _, alike in groupby(texts, key=lambda file: file[1].partition(b"\n")[0]):
        if len(files := list(alike)) > 1:
            with suppress(RefusalError):
                batches.update(_parse_together(files, request))
    return batches


def _read_plain_text(path: Path) -> bytes | None:
    """UTF-8 with no quotes, so that each line is a row and no fault can reach from one file into the next."""
    with suppress(OSError, UnicodeError):
        text = path.read_bytes().decode("utf-8-sig").replace("\r\n", "\n")
        if text[:1] not in "[{" and not any(character in text for character in '"\r\0\x1b'):
            return (text.removesuffix("\n") + "\n").encode()
    return None


def _parse_together(files: list[tuple[Path, bytes]], request: Request) -> Iterator[tuple[Path, Batch]]:
    first = files[0][1]
    table = find_table(first.decode(), request)
    header = first.partition(b"\n")[0].decode().split(table.separator)
    # With two known names on its first line, every file would find the same header for itself.
    is_plain = table.lines_before_data == 1 and table.width == len(table.names) == len(header) and not table.aligned
    if not is_plain or sum(map(request.wants, header)) < 2 or any(map(Picker(request).leads_on, table.names)):
        return
    bodies = [text.partition(b"\n")[2] for _, text in files]
    frame = parse_regular_rows(Block(b"".join(bodies), 2, table.separator.encode()), table) if any(bodies) else None
    if frame is not None:
        frame.columns, start = table.names, 0
        for (path, _), body in zip(files, bodies, strict=True):
            rows = count_byte(body, b"\n")
            yield path, Batch(frame.slice(start, rows), lambda row: f"line {row + 2}")
            start += rows
