"""An extractor that leaves fields out."""

import json

import polars as pl
from input_reading import write


def test_omitted_fields_are_named_and_sent_to_review(cli):
    result = json.dumps({name: {"_value": "x", "_confidence": 0.99} for name in ("city", "date")})
    for number in range(150):
        truth = dict.fromkeys(("city", "date", "iban", "tax", "total", f"patient {number}"), "x")
        write(f"truth/{number}.json", json.dumps(truth))
        write(f"results/{number}.json", result)
    run = cli("results", "data.truth=truth", output="run")
    for screen in (run.stdout, run.page.partition("\n## ")[0].replace("\\", "")):
        assert all(f"{name} (in 150 of 150 results)" in screen for name in ("iban", "tax", "total"))
        assert "city (in" not in screen
    assert "patient" not in json.dumps(run.report["usual_fields"]) + (run.folder / "policy.json").read_text()

    assert cli(write("new/bill.json", result), "mode=apply", "run=run", output="applied").code == 0
    decisions = dict(pl.read_csv("applied/decisions.csv").select("field", "accept").rows())
    assert decisions == {"city": True, "date": True, "iban": False, "tax": False, "total": False}
