"""A JSON array of records, alone or inside an object."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ijson

from harn_eval import limits
from harn_eval.refusal import RefusalError
from harn_eval.sources.batch import Batch, Request
from harn_eval.sources.tables.columns import record_batches, text_series
from harn_eval.sources.tables.json_rows import PARSED_AT_ONCE
from harn_eval.sources.tables.json_text import CONSTANTS, DECODER, Record, parse_json, up_to_limit, within_depth
from harn_eval.sources.tables.stream import damaged, line_blocks, record_too_large, text_chunks

LAYOUT_REMEDY = 'Save one array of records, as `to_json(orient="records")` does in pandas, or JSON Lines.'
# ijson takes no NaN, which Python writes. No quote that opens a string can come before these.
CONSTANT = re.compile(rb'":(?<=[^\s\\:,\[{]":) ?(NaN|-?Infinity)')


def recognises(head: bytes) -> bool:
    return re.match(rb'\s*+(?:\{\s*+["\'}]|\[\s*+[\[\]{])', head) is not None


def read(path: Path, request: Request) -> Iterator[Batch]:
    unreported = replace(request, advance=lambda _: None)
    text = up_to_limit(text_chunks(path, unreported))
    if len(text) > limits.RECORD_BYTES:
        prefix, is_array = "item", next(within_depth([text])).lstrip().startswith(b"[")
        if not is_array:
            events = _streamed(text_chunks(path, unreported), ijson.parse)
            prefix = _only({at for at, event, _ in events if event == "start_map" and re.fullmatch(r"[^.]*\.item", at)})
        records: Iterable[Any] = _streamed(
            text_chunks(path, request), partial(ijson.items, prefix=prefix, map_type=Record)
        )
    elif isinstance(records := parse_json(text.decode(), 1, DECODER), dict):
        arrays = [
            key for key, value in records.items() if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        is_flat = not any(isinstance(value, dict | list) for value in records.values())
        records = [records] if is_flat else records[_only(arrays)]
    yield from record_batches(records, request, text_series, "record", PARSED_AT_ONCE)


def _only(arrays: Collection[str]) -> str:
    if len(arrays) != 1:
        amount = "several arrays" if arrays else "no array"
        raise RefusalError("unknown_format", f"this JSON object holds {amount} of records. {LAYOUT_REMEDY}")
    return next(iter(arrays))


def _streamed(chunks: Iterator[bytes], parser: Callable[[Any], Iterator[Any]]) -> Iterator[Any]:
    """What one of ijson's parsers yields, as long as no single thing is too large."""
    waiting = 0

    def pieces() -> Iterator[bytes]:
        nonlocal waiting
        for line, text in line_blocks(chunks, end=b","):
            if waiting > limits.RECORD_BYTES:
                raise record_too_large(line)
            waiting += len(text)
            yield CONSTANT.sub(lambda match: b'":' + json.dumps(CONSTANTS[match[1].decode()]).encode(), text)

    try:
        for value in parser(ijson.from_iter(within_depth(pieces()))):
            waiting = 0
            yield value
    except (ijson.JSONError, ValueError) as error:
        raise damaged("JSON", error) from None
