"""A file that changes while it is read is refused."""

import hashlib
import json
import os
from pathlib import Path

import pytest
from input_reading import refused, report, write

from harn_eval import hashing
from harn_eval.scan.collector import Collector
from harn_eval.scan.labels.table import LabelTable


def append(path):
    path.write_text(path.read_text() + "\n")


def rewrite_with_the_old_size_and_time(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The clock of a file system is coarse.
        path.write_text(path.read_text().replace("a", "b"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def swap(path):
    Path(write("other", path.read_text())).replace(path)


@pytest.fixture
def meanwhile(monkeypatch):
    """Changes a file at the nth call of a step of the reading."""

    def arrange(change, name, nth=1, owner=Collector, step="add"):
        original, calls = getattr(owner, step), []

        def changing(*arguments, **options):
            calls.append(None)
            if len(calls) == nth:
                change(Path(name))
            return original(*arguments, **options)

        monkeypatch.setattr(owner, step, changing)

    return arrange


@pytest.fixture
def options():
    for answers, labels, first in [("answers.csv", "labels.csv", 1), ("later.csv", "later_labels.csv", 3)]:
        write(answers, "id,predicted,confidence", f"{first},a,0.{first}", f"{first + 1},a,0.9")
        write(labels, "id,expected", f"{first},a", f"{first + 1},a")
    return {"data__labels": "labels.csv", "holdout__paths": "later.csv", "holdout__labels": "later_labels.csv"}


@pytest.mark.parametrize("change", [append, rewrite_with_the_old_size_and_time, swap, Path.unlink])
@pytest.mark.parametrize(
    ("name", "nth"), [("answers.csv", 1), ("labels.csv", 1), ("later.csv", 2), ("later_labels.csv", 2)]
)
def test_any_change_to_any_table_is_refused(meanwhile, options, change, name, nth):
    meanwhile(change, name, nth)
    refused("answers.csv", "changed_file", f"{name}: the file changed", **options)


def test_a_change_to_another_file_is_not(meanwhile, options):
    meanwhile(append, write("notes.csv", "a"))
    assert report("answers.csv", **options).inputs[0].rows == 2


def test_a_half_written_file_is_refused_as_changed_and_not_as_damaged(meanwhile, options):
    meanwhile(lambda path: path.write_text('id,predicted,confidence\n1,"a'), "answers.csv", 1, LabelTable, "__init__")
    refused("answers.csv", "changed_file", "answers.csv", **options)


def test_the_labels_of_rows_in_memory(meanwhile, options):
    meanwhile(append, "labels.csv", 1, LabelTable, "__init__")
    refused([{"id": 1, "predicted": "a", "confidence": 0.9}], "changed_file", "labels.csv", data__labels="labels.csv")


@pytest.mark.parametrize("name", ["truth/a.json", "truth/b/result.json", "truth/new.json", "results/a.json"])
def test_a_document_or_its_truth(meanwhile, name):
    result = {"inference_result": {"total": "1"}, "explainability_info": [{"total": {"confidence": 0.9}}]}
    for document in ("a.json", "b/result.json"):
        write(f"results/{document}", json.dumps(result)), write(f"truth/{document}", '{"total": "1"}')
    meanwhile(lambda path: path.write_text('{"total": "22"}'), name)
    refused("results", "changed_file", name, data__truth="truth")


@pytest.mark.parametrize("later", [b"first" * 9, b"a second version" * 9])
def test_an_early_hash_serves_only_the_version_that_it_began_with(tmp_path, monkeypatch, later):
    monkeypatch.setattr(hashing, "_READ_BYTES", 7)
    monkeypatch.setattr(hashing, "_started", {})
    path = tmp_path / "answers.csv"
    path.write_bytes(b"first" * 9)
    hashing.start_hashing(["absent.csv", str(tmp_path), str(path)])
    ((thread, _),) = hashing._started.values()
    thread.join()
    if later != path.read_bytes():
        path.write_bytes(later)
    assert hashing.sha256(path) == hashlib.sha256(later).hexdigest()
