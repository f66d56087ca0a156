"""Finds the rows in parsed JSON: an array of records, the layouts that pandas writes, or a place that is named."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from harn_eval.column_names import COMMON_NAMES, RUN_NAMES, fold
from harn_eval.formats.batch import Request
from harn_eval.formats.columns import INDEX, LABELS, ColumnPicker
from harn_eval.formats.nested import get_children, make_child_path
from harn_eval.refusal import Choice, RefusalError, quote, quote_all

Record = dict[str, Any]
MOST_CHOICES = 8
IDS, CLUSTERS, DOCUMENTS = ((role, *COMMON_NAMES[role]) for role in ("id", "cluster", "document"))
# These names can describe a whole file as well as a row, so they do not show which an object is.
ABOUT_A_RUN = {*RUN_NAMES, *IDS, "backend", "time", "cost", "count", *COMMON_NAMES["backend"], *COMMON_NAMES["time"]}


def find_rows(value: Any, request: Request, path: str = "") -> Iterable[Any]:
    """Find the records in a value that stands at `path` in its file."""
    if (rows := _read_as_table(value, request)) is not None:
        return rows
    if not isinstance(value, dict):
        raise RefusalError("invalid_json", f'{quote(value)} is not a table. Write [{{"name": value}}, ...].')
    places = dict(islice(_find_tables(value, request), MOST_CHOICES))
    if len(places) > 1:
        raise several_tables_error([make_child_path(path, place) for place in places])
    if places:
        return next(iter(places.values()))
    # Nothing has a known name, so the shape only decides which columns the refusal lists.
    if _all_are(dict, value):
        return _read_nested_objects(value, request)
    return _read_as_table(value, request, sure=True) or [value]


def several_tables_error(paths: Sequence[str]) -> RefusalError:
    choices = [Choice(f"the rows are in {quote(path)}", {"data.records": path}) for path in paths[:MOST_CHOICES]]
    return RefusalError("unknown_format", "this JSON object holds several arrays of records.", choices=choices)


def count_wanted_values(value: Record, request: Request) -> int:
    """Count an object's wanted single values, which suggest that it is a row."""
    names = (key for key, cell in value.items() if not isinstance(cell, dict | list))
    return sum(request.wants(name) and fold(name) not in ABOUT_A_RUN for name in names)


def count_wanted_in_arrays(value: Record, request: Request) -> int:
    """Count the wanted names in an object's best array of records, which suggest that those are the rows."""
    return max(
        (sum(map(ColumnPicker(request).needs, cells[0])) for cells in value.values() if _holds_records(cells)),
        default=0,
    )


def _read_as_table(value: Any, request: Request, *, sure: bool = False) -> Iterable[Any] | None:
    """Return a value's records if it is itself a table. Unless `sure`, an object is one only if it has wanted names."""
    if isinstance(value, list):
        return _read_array(value, request)
    if not isinstance(value, dict):
        return None
    if isinstance(data := value.get("data"), list):
        if isinstance(value.get("schema"), dict) and "fields" in value["schema"]:  # pandas' orient="table"
            return _read_table_schema(data, request)
        if isinstance(value.get("columns"), list) and _all_are(list, data):  # orient="split"
            return _add_index(_name_values(value["columns"], data), value.get("index"))
        if request.labels and isinstance(value.get("index"), list) and not _holds_records(data):  # that of a Series
            return _add_index(_read_array(data, request), value["index"])
    needs = ColumnPicker(request).needs
    lists = {name: cells for name, cells in value.items() if isinstance(cells, list)}
    known = [name for name, cells in lists.items() if (sure or needs(name)) and not _holds_records(cells)]
    # A lone record can hold a list too, and so can an object around records.
    other_names = max(count_wanted_in_arrays(value, request), count_wanted_values(value, request))
    most_records = max((len(cells) for cells in lists.values() if _holds_records(cells)), default=0)
    if len(known) > other_names and not (sure and other_names) and len(lists[known[0]]) >= most_records:
        return _read_column_lists(value, known[0], request)
    if _are_alike(value) and any(map(needs, chain(value, next(iter(value.values()))))):
        return _read_nested_objects(value, request)
    if request.labels and value and not lists and not any(needs(key) or isinstance(value[key], dict) for key in value):
        return _add_index([{LABELS: label} for label in value.values()], list(value), keyed=True)
    return None


def _find_tables(value: Record, request: Request, prefix: str = "") -> Iterator[tuple[str, Iterable[Any]]]:
    """Yield the path and rows of each table inside an object. If it is itself a record, look only at its arrays."""
    arrays = [(make_child_path(prefix, key), cells) for key, cells in value.items() if _holds_records(cells)]
    yield from arrays
    if prefix or not (arrays or count_wanted_values(value, request) > 1):
        for key, inner in value.items():
            if isinstance(inner, dict) and (rows := _read_as_table(inner, request)) is not None:
                yield make_child_path(prefix, key), rows
            elif isinstance(inner, dict):
                yield from _find_tables(inner, request, make_child_path(prefix, key))


def _read_array(items: list[Any], request: Request) -> Sequence[Any]:
    if _all_are(list, items):  # orient="values", perhaps under a header
        has_header = _all_are(str, items[0]) and any(map(request.wants, items[0]))
        if has_header or not (request.labels and len(items[0]) == 1):
            return _name_values(items[0], items[1:]) if has_header else _name_values(range(len(items[0])), items)
        items = [row[0] if len(row) == 1 else row for row in items]
    return [{LABELS: label} for label in items] if request.labels and not any(map(_is_record, items)) else items


def _read_table_schema(records: list[Any], request: Request) -> Iterable[Any]:
    renamed = {"index": INDEX} | ({"values": LABELS} if request.labels else {})
    renamed = {name: new for name, new in renamed.items() if not request.wants(name)}
    return ({renamed.get(k, k): v for k, v in row.items()} if _is_record(row) else row for row in records)


def _read_column_lists(value: Record, first: str, request: Request) -> Iterable[Record]:
    """Read an object with a list for each column. A single value beside them holds for every row."""
    height, needs = len(value[first]), ColumnPicker(request).needs
    columns = {name: cells for name, cells in value.items() if isinstance(cells, list)}
    for name, cells in columns.items():
        if len(cells) != height and needs(name):
            cause = f"{quote(name)} has {len(cells):,} values and {quote(first)} has {height:,}"
            raise RefusalError("invalid_rows", f"{cause}. Give every column one value for each row.")
    shared = {name: cells for name, cells in value.items() if name not in columns}
    columns = {name: cells for name, cells in columns.items() if len(cells) == height}
    return (shared | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _read_nested_objects(value: dict[str, Record], request: Request) -> Iterable[Record]:
    """Read records by id, or pandas' columns by index. The keys that are more often wanted are the column names."""
    needs, inner = ColumnPicker(request).needs, list(dict.fromkeys(chain.from_iterable(value.values())))
    outer_known, inner_known = (sum(map(needs, keys)) / max(len(keys), 1) for keys in (list(value), inner))
    # Where the names do not tell, a table has fewer columns than rows, and columns are not named by numbers.
    inner_are_columns = inner_known > outer_known or (inner_known == outer_known and len(inner) < len(value))
    if inner_are_columns and (inner_known or not "".join(inner).isdecimal()):
        return _add_index(list(value.values()), list(value), keyed=True)
    if len(inner) * len(value) > 2 * sum(map(len, value.values())) + 1000:
        raise RefusalError("unknown_format", "the objects in this JSON share few keys. Save an array of records.")
    return _add_index([{name: cells.get(key) for name, cells in value.items()} for key in inner], inner)


def _name_values(names: Sequence[Any], rows: list[list[Any]]) -> list[Record]:
    for number, row in enumerate(rows, 1):
        if len(row) != len(names):
            detail = f"record {number}: {len(row):,} values for {len(names):,} columns. Give it one for each."
            raise RefusalError("malformed_row", detail, 1)
    # A repeated name stays as a second spelling, which is refused if it is wanted.
    keys: dict[str, None] = {}
    for name in map(str, names):
        while name in keys:
            name += " "
        keys[name] = None
    return [dict(zip(keys, row, strict=True)) for row in rows]


def _add_index(records: Sequence[Any], index: Any, *, keyed: bool = False) -> Iterable[Any]:
    """Add the index as a column: as `id` if someone chose its keys and the records have no id, else as `INDEX`."""
    if not isinstance(index, list) or not records:
        return records
    if len(index) != len(records) or not _all_are(dict, records):
        raise RefusalError("malformed_row", "the index does not have one entry for each row. Save the table again.")
    keys = [str(key).strip() for key in index]
    are_numbers = all(map(str.isdecimal, keys)) and (not keyed or keys == list(map(str, range(len(keys)))))
    name = INDEX if are_numbers or any(fold(key) in IDS for key in records[0]) else "id"
    return ({name: key} | record for key, record in zip(keys, records, strict=True))


def expand_lines(
    lines: Iterable[tuple[int, Any]], unit: str, path: Path, request: Request
) -> Iterator[tuple[str, Any]]:
    """Yield (place, record) for each row under `data.records`. A row takes its line's fields, and a cluster."""
    row_names: set[str] = set()
    for number, line in lines:
        rows = list(find_rows_at(line, request, f"{unit} {number}: "))
        row_names.update(fold(key) for row in rows if _is_record(row) for key in row)
        fields = {fold(key): cell for key, cell in line.items()}
        # Lines about one item or document depend on each other too.
        names = (fields[name] for name in (*CLUSTERS, *DOCUMENTS, *IDS) if fields.get(name) is not None)
        shared = {key: cell for key, cell in line.items() if fold(key) not in row_names and fold(key) not in IDS}
        shared.pop((request.options.records or "").partition(".")[0], None)
        if row_names.isdisjoint(CLUSTERS) and "cluster" not in fields:
            shared["cluster"] = next(names, f"{request.folder or ''}/{path.name}:{number}")
        for position, row in enumerate(rows, 1):
            yield f"{unit} {number}, item {position}", shared | row if _is_record(row) else row


def find_lines(document: Any, request: Request) -> list[Any] | None:
    """Find the records that each hold an array at `data.records`. Return None if the document itself holds it."""
    if isinstance(document, list):
        return document
    path = request.options.records or ""
    if not _is_record(document) or _follow_path(document, path) is not None:
        return None
    arrays = [
        cells for cells in document.values() if _holds_records(cells) and _follow_path(cells[0], path) is not None
    ]
    return arrays[0] if len(arrays) == 1 else None


def _follow_path(document: Any, path: str) -> Any:
    """Return the value at a dotted path, or None."""
    if _is_record(document) and path in document:
        return document[path]
    value = document
    for part in path.split("."):
        items = get_children(value)
        value = next((item for key, item in items.items() if fold(str(key)) == fold(part)), None)
    return value


def find_rows_at(document: Any, request: Request, place: str = "") -> Iterable[Any]:
    """Find the records under `data.records`."""
    path = request.options.records or ""
    value = _follow_path(document, path)
    if not _is_record(document) or not isinstance(value, dict | list):
        found = [path for path, _ in _find_tables(document, request)] if _is_record(document) else []
        remedy = f"Set it to one of {quote_all(found)}." if found else "Give it one, even if empty, or remove the key."
        raise RefusalError("invalid_options", f"{place}there is no array at data.records, {quote(path)}. {remedy}")
    return find_rows(value, request, path)


def _are_alike(value: Record) -> bool:
    """Whether an object's values share keys, as rows and columns do. Sections such as `meta` and `results` do not."""
    if not _all_are(dict, value):
        return False
    first, *others = value.values()
    if not others:
        return not any(isinstance(cell, dict | list) for cell in first.values())
    sharing = sum(not first.keys().isdisjoint(other) for other in others)
    return sharing > len(others) / 2


def _is_record(value: Any) -> bool:
    return isinstance(value, dict)


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and _is_record(value[0])


def _all_are(kind: type, values: Any) -> bool:
    return bool(values) and all(isinstance(item, kind) for item in (values.values() if _is_record(values) else values))
