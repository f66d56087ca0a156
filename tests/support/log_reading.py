import json

import polars as pl
import pytest

from harn_eval.column_names import fold
from harn_eval.formats.batch import Request
from harn_eval.rows.roles import reader_options
from harn_eval.scan.passes import or_refuse, read_studies
from harn_eval.study.layers import study_from
from harn_eval.tally.cells import Status


@pytest.fixture
def ask():
    def request(wanted=(), **data):
        return Request(reader_options(study_from({"data": data})), frozenset(map(fold, wanted)))

    return request


@pytest.fixture
def rows_of(ask):
    def read(reader, path, wanted=(), **data):
        return pl.concat(batch.frame for batch in reader.read(path, ask(wanted, **data)))

    return read


@pytest.fixture
def save_records(tmp_path):
    def write(name, *records):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return write


@pytest.fixture
def tallied():
    """Per group's key, the rows by status and the errors, from format detection through to the tally."""

    def groups(paths, options=None):
        (result,) = read_studies([study_from({"data.paths": paths} | (options or {}))]).values()
        return {
            tuple(group.key.values()): {status.name.lower(): n for status in Status if (n := group.by_status[status])}
            | {"wrong": group.answered.wrong.sum()}
            for group in or_refuse(result).groups
        }

    return groups
