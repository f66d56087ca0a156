import random
import re
import sqlite3
from pathlib import Path

import pytest
from input_reading import digest, refused, scores, write

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "inputs.md"


def test_the_documented_group_by_gives_the_digest_of_the_rows():
    draw = random.Random(1).choice
    rows = [
        {
            "question_id": draw(["easy", "hard"]),
            "backend": draw("mn"),
            "expected": draw("ab"),
            "predicted": draw("aab"),
            "confidence": draw([0.1, 0.7, 0.93, 1 / 3]),
        }
        for _ in range(500)
    ]
    database = sqlite3.connect(":memory:")
    database.execute(f"CREATE TABLE answers ({', '.join(rows[0])})")
    database.executemany("INSERT INTO answers VALUES (?, ?, ?, ?, ?)", [tuple(row.values()) for row in rows])
    cursor = database.execute(re.search("```sql\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1])
    lines = [",".join(map(str, row)) for row in ([column[0] for column in cursor.description], *cursor)]
    database.close()
    assert len(lines) < 40
    assert digest(write("counts.csv", *lines), columns__count="count") == digest(rows)


def test_counts_add_up_and_zero_is_no_row():
    rows = {"correct": [1, 0, 1, 0], "confidence": [0.9, 0.9, 0.9, 0.5], "count": ["3000000000", "2.0", "1e3", "0"]}
    assert scores(rows, columns__count="count") == {0.9: (3_000_001_002, 2)}


@pytest.mark.parametrize("count", ["-1", "1.5", "", "1e30", "many", "1,000", "1.000"])
def test_faulty_counts(count, cli):
    refusal = cli(
        write("a.csv", "correct;confidence;count", "1;0.9;5", f"1;0.9;{count}"), "columns.count=count"
    ).refusal
    assert "line 3, column 'count'" in refusal["detail"]


def test_a_count_column_can_mean_something_else():
    rows = {"correct": [1, 0], "confidence": [0.9, 0.9], "count": [0, 0]}
    refused(rows, "empty_corpus", columns__count="count")
    assert scores(rows, columns__count="none") == {0.9: (2, 1)}
