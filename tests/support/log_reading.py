import json

import polars as pl
import pytest

from harn_eval.column_names import fold
from harn_eval.formats.batch import Request
from harn_eval.rows.spec import ReadSpec
from harn_eval.study.options import study_from
from harn_eval.tally.cells import Status
from harn_eval.workflows.inputs import InputReader


@pytest.fixture
def ask():
    def request(wanted=(), **data):
        return Request(ReadSpec.of_answers(study_from({"data": data})).reader_options, frozenset(map(fold, wanted)))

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
        tally = InputReader().answers(study_from({"data.paths": paths} | (options or {})))
        return {
            tuple(group.key.values()): {status.name.lower(): n for status in Status if (n := group.by_status[status])}
            | {"wrong": group.answered.wrong.sum()}
            for group in tally.groups
        }

    return groups
