"""Studies that share a pass over the files get what each would get alone."""

import json

from input_reading import write

from harn_eval.scan import batches
from harn_eval.study.options import study_from
from harn_eval.workflows.inputs import InputReader


def digests(*options):
    reader, studies = InputReader(), list(map(study_from, options))
    reader.read_files(studies)
    return [reader.answers(study).digest for study in studies]


def test_answers_and_labels_are_read_once(monkeypatch):
    write("a.csv", "id,predicted,confidence", "1,a,0.9", "2,a,0.6")
    write("labels.jsonl", *(json.dumps({"id": n, "tier": n, "expected": "a"}) for n in (1, 2)))
    studies = [{"data.paths": "a.csv", "data.labels": "labels.jsonl", "group_by": by} for by in ([], ["tier"])]
    alone = [digests(study)[0] for study in studies]
    opened, read_file = [], batches.read_file
    monkeypatch.setattr(
        batches, "read_file", lambda path, request: opened.append(path.name) or read_file(path, request)
    )
    assert digests(*studies) == alone
    assert opened == ["labels.jsonl", "a.csv"]


def test_options_that_change_the_rows_of_extraction_results():
    for name, folder in ("ax", "by"):
        write(f"truth/{name}.json", json.dumps({"city": "Bonn"}))
        write(f"results/{folder}/{name}.json", json.dumps({"city": {"_value": "BONN", "_confidence": 0.9}}))
    studies = [
        {"data.paths": "results", "data.truth": "truth", "data.label_case": case, "group_by": by}
        for case in ("ignore", "exact")
        for by in ([], ["folder"])
    ]
    assert digests(*studies) == [digests(study)[0] for study in studies]
