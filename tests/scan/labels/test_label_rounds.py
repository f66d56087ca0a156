"""label_next.csv, filled in and read back, round after round."""

import csv
from pathlib import Path

import pytest
from input_reading import write

ITEMS = 120
IDS = ["=1+1", "-5", "007", "7", "'x", "@é", "a;b", *(f"q{n}" for n in range(7, ITEMS))]
STUDY = ["thresholds=[0.6,0.8]", "target_error=0.2"]
PENDING = [*STUDY, "data.unlabelled=pending", "data.label_batch=30"]


def save(name, rows, delimiter=","):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return name


def pool(role, ids, backends):
    """Labelled rows, whose answers get worse as the confidence falls."""
    rows = []
    for backend in backends:
        for n, item in enumerate(IDS):
            right, confidence = n < 60 or n % 2 == 0, round(0.999 - n / 250, 3)
            row = ({"id": item} if ids else {}) | ({"model": backend} if backend else {})
            if role == "outcome":
                rows.append(row | {"probability": round(1 - confidence, 3), role: int(not right)})
            elif role == "correct":
                rows.append(row | {"conf": confidence, role: right and (backend != "n" or n != 1)})
            else:
                rows.append(row | {"predicted": "a" if right else "b", "conf": confidence, role: "a"})
    return rows


def certificates(run):
    return [(group["key"], group["recommendation"]) for group in run.report["selective_risk"]["groups"]]


@pytest.mark.slow
@pytest.mark.parametrize("role", ["expected", "correct", "outcome"])
@pytest.mark.parametrize(("ids", "backends"), [(True, [""]), (True, "mn"), (False, [""]), (False, "mn")])
def test_rounds_end_at_the_certificate_of_all_the_labels(cli, role, ids, backends):
    rows = pool(role, ids, backends)
    save("a.csv", [{name: value for name, value in row.items() if name != role} for row in rows])
    run, asked = cli("a.csv", *PENDING), 0
    for number in range(8):
        assert run.code == 0, run.stderr
        if run.report["labelling"]["done"]:
            break
        sheet = list(csv.DictReader((run.folder / "label_next.csv").read_text("utf-8-sig").splitlines()))
        assert not any(cell.startswith(("=", "@")) for line in sheet for cell in line.values())
        for line in sheet:
            if ids:
                # Spreadsheets differ in whether they save the apostrophe that guards a formula.
                item = line["id"] if line["id"] in IDS else line["id"][1:]
                line["id"] = item if len(backends) > 1 else line["id"]
                source = next(
                    r for r in rows if r["id"] == item and r.get("model") == line.get("model", r.get("model"))
                )
            else:
                source = rows[int(line["source_row"]) - 1]
            line[role], line["confidence"] = source[role], f"{float(line['confidence']):.2f}".replace(".", ",")
        asked += len(sheet)
        save(f"round{number}.csv", sheet, ";" if number % 2 else ",")
        run = cli("a.csv", *PENDING, "data.labels=round*.csv")
    assert run.report["labelling"]["done"] and number >= 2 and asked < len(rows)
    assert certificates(run) == certificates(cli(save("whole.csv", rows), *STUDY))
    assert all(recommendation["kind"] == "threshold" for _, recommendation in certificates(run))


@pytest.mark.parametrize(
    ("role", "others"),
    [("expected", []), ("correct", []), ("outcome", ["columns.probability=p", "columns.predicted=none"])],
)
def test_a_declared_column_of_labels_need_not_exist_yet(cli, role, others):
    write("a.csv", "predicted,p,confidence", *["a,0.9,0.9"] * 60)
    run = cli("a.csv", *PENDING, f"columns.{role}=verdict", *others)
    assert (
        (run.folder / "label_next.csv").read_text("utf-8-sig").startswith("source_row,confidence,pool_check,verdict\n")
    )


@pytest.mark.parametrize(("line", "phrase"), [("2,0.9,yes", "another confidence"), ("3,0.9,yes", "no source_row '3'")])
def test_labels_for_rows_that_have_moved(cli, line, phrase):
    write("a.csv", "confidence", "0.9", "0.6"), write("round.csv", "source_row,confidence,correct", line)
    assert phrase in cli("a.csv", *PENDING, "data.labels=round.csv").refusal["detail"]
