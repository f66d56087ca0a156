import random

import pytest
from table_reading import request, saved

from harn_eval.formats.csv.reader import read_together
from harn_eval.refusal import RefusalError
from harn_eval.scan.batches import read_files
from harn_eval.scan.files import find_files

HEADER = "expected,predicted,confidence\n"
ODD = ["", "a,b,1", "a,b,1\r\n", "é,,1\n", "\n,,\n", "a,b\n", "a,b,0,9\n", 'a,"b\n', 'a,"b,c",1\n', "a,b,1\rc,d,1\n"]


def outcome(pairs):
    try:
        return [(batch.locate(n), row) for _, batch in pairs for n, row in enumerate(batch.frame.rows(named=True))]
    except RefusalError as error:
        return error.detail


def test_files_that_share_a_header_are_parsed_together(tmp_path):
    paths = [saved(tmp_path, HEADER + "a,b,1\n" * rows, f"{rows}.csv") for rows in range(3)]
    assert [batch.frame.height for batch in read_together(paths, request()).values()] == [0, 1, 2]


@pytest.mark.parametrize("seed", range(40))
def test_rows_places_and_refusals_are_those_of_one_file_at_a_time(tmp_path, seed):
    rng = random.Random(seed)
    for number in range(4):
        header = rng.choice([HEADER] * 6 + ["Title\n" + HEADER, "\ufeff" + HEADER, "predicted,expected,confidence\n"])
        text = header + f"x{number},y,0.5\n" * rng.randrange(3) + rng.choice(ODD + [""] * 20)
        saved(tmp_path, text.encode(rng.choice(["utf-8", "cp1252"]), "ignore"), f"{number}.csv")
    files, steps = find_files([str(tmp_path)]), []
    together = outcome(read_files(files, request(advance=steps.append)))
    assert together == outcome(found for file in files for found in read_files([file], request()))
    assert isinstance(together, str) or sum(steps) == sum(file.size for file in files)
