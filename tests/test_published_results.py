"""Real results through the command line, against figures from their publishers and from scikit-learn and SciPy."""

import polars as pl
import pytest

pytestmark = pytest.mark.shared

ARMS = "group_by=[assessment,confidence_model,extraction_model]"
STATED = ("group_by=[llm]", "columns.confidence=stated_confidence")
LLAMA = "Meta-Llama-3.1-70B-Instruct"


def sections(report, *names):
    """For each group's key, its entry in each section."""
    entries = zip(*(report[name]["groups"] for name in names), strict=True)
    return {"/".join(entry[0]["key"].values()): entry for entry in entries}


def figures(entry, *names):
    return pytest.approx(tuple(entry.get(name) for name in names), abs=1e-6)


def check_threshold(certificate, expected):
    chosen = certificate["recommendation"]
    assert figures(chosen, "threshold", "accepted", "errors", "error_upper_bound") == (expected or (None,) * 4)


@pytest.fixture
def llm(shared):
    return shared / "llm" / "llm-confidence-correct.csv"


@pytest.mark.parametrize(
    ("name", "calibration", "aurc", "threshold"),
    [
        ("resnet34", (50000, 12444, 0.077872, 0.136023, 0.849778), 0.081444, (0.8, 22209, 977, 0.047544)),
        ("resnet101", (50000, 11313, 0.049129, 0.120467, 0.867628), 0.063939, (0.95, 25458, 947, 0.040264)),
        ("probs_resnet110_c10_logits", (10000, 644, 0.047504, 0.05274, 0.918803), 0.008408, (0.9, 9484, 394, 0.046936)),
        ("snacks", (952, 130, 0.024427, 0.081282, 0.894226), 0.026865, (0.9, 644, 17, 0.046597)),
    ],
)
def test_image_classifiers(cli, shared, name, calibration, aurc, threshold):
    report = cli(shared / "vision" / f"{name}.csv", "thresholds=[0.5,0.6,0.7,0.8,0.9,0.95,0.99,0.999]").report
    ((group, curve, certificate),) = sections(report, "calibration", "risk_coverage", "selective_risk").values()
    assert figures(group, "rows", "wrong_rows", "expected_calibration_error", "brier", "auroc") == calibration
    assert figures(curve, "aurc") == (aurc,)
    check_threshold(certificate, threshold)


def test_stated_confidence_of_language_models(cli, llm):
    report = cli(llm, *STATED, "target_error=0.15", "thresholds=[0.5,0.7,0.8,0.9,0.95,0.99]").report
    found = sections(report, "calibration", "risk_coverage", "selective_risk")
    assert (len(found), report["selective_risk"]["family_size"]) == (11, 66)
    for name, calibration, aurc, threshold in [
        ("gpt-4o", (6683, 1753, 0.130088, 0.768129), 0.137581, (0.95, 3549, 381, 0.124761)),
        ("o3-2025-04-16", (6459, 1508, 0.055225, 0.865685), 0.082354, (0.5, 5537, 644, 0.130554)),
        ("claude-3-haiku-20240307", (6300, 1880, 0.18116, 0.552), 0.255182, None),
    ]:
        group, curve, certificate = found[name]
        assert figures(group, "rows", "wrong_rows", "expected_calibration_error", "auroc") == calibration
        assert figures(curve, "aurc") == (aurc,)
        check_threshold(certificate, threshold)


def test_token_confidence_ranks_although_its_bins_do_not(cli, llm):
    report = cli(llm, "group_by=[llm]", "columns.confidence=chosen_token_confidence", "data.missing=count").report
    (group,) = sections(report, "calibration")[LLAMA]
    assert (group["scored_rows"], round(group["auroc_binned"], 4), round(group["auroc"], 4)) == (4655, 0.5408, 0.6996)
    assert "undiscriminating" in group["flags"] and group["ranking"] == "ranks"


def test_language_models_are_compared_on_the_items_that_both_answered(cli, llm):
    section = cli(llm, *STATED, "columns.id=[qset,question_id]").report["risk_coverage"]
    rows, item = pl.read_csv(llm, infer_schema_length=None), ["qset", "question_id"]
    assert len(section["comparisons"]) == 55
    assert {group["eligible"] for group in section["groups"]} == {rows.n_unique(item)}
    names = ["claude-3-haiku-20240307", "o3-2025-04-16"]
    (pair,) = (c for c in section["comparisons"] if [c[side]["key"]["llm"] for side in ("first", "second")] == names)
    haiku, o3 = (rows.filter(llm=name) for name in names)
    common = haiku.join(o3, on=item, how="semi")
    found = {difference["metric"]: difference for difference in pair["differences"]}
    assert pair["items"] == len(common)
    assert found["brier"]["first"] == pytest.approx(((common["stated_confidence"] - common["correct"]) ** 2).mean())
    assert (found["aurc"]["better"], found["auroc"]["better"]) == ("second", "second")


def test_stated_confidence_against_token_confidence(cli, llm):
    section = cli(llm, *STATED, "selectors=[confidence,chosen_token_confidence]").report["risk_coverage"]
    found = {comparison["first"]["key"]["llm"]: comparison for comparison in section["comparisons"]}
    assert len(found) == 2 and all("Llama" in name for name in found)
    assert (found[LLAMA]["items"], round(found[LLAMA]["differences"][1]["second"], 4)) == (4655, 0.6996)


def test_three_selectors_with_questions_as_clusters(cli, shared):
    report = cli(
        shared / "llm" / "mmlu_llama13b_10_prompts.csv",
        "columns.probabilities={A:p_A,B:p_B,C:p_C,D:p_D}",
        "columns.cluster=[subject,question]",
        "selectors=[confidence,margin,entropy]",
    ).report
    (certificate,), section = report["selective_risk"]["groups"], report["risk_coverage"]
    assert (certificate["rows"], certificate["independent_rows"]) == (28860, 2886)
    directions = [(group["selector"], group["direction"]) for group in section["groups"]]
    assert directions == [("confidence", "higher"), ("margin", "higher"), ("entropy", "lower")]
    assert all(group["oracle_aurc"] < group["aurc"] < group["risk"] for group in section["groups"])
    assert [comparison["descriptive"] for comparison in section["comparisons"]] == [False] * 3


def test_basketball_forecasts_by_season(cli, shared):
    path = shared / "forecasts" / "nba_games.csv"
    report = cli(path, "columns.probability=prob1", "columns.outcome=prob1_outcome", "time_blocks=season").report
    ((group, curve),) = sections(report, "calibration", "risk_coverage").values()
    expected = (8886, 3015, 0.214654, 0.034221, 0.63298)
    assert figures(group, "rows", "wrong_rows", "brier", "expected_calibration_error", "auroc") == expected
    assert figures(curve, "aurc") == (0.24096,)
    seasons = dict(pl.read_csv(path, infer_schema=False)["season"].value_counts().rows())
    parts, (sensitivity,) = curve["composition"][0]["parts"], curve["sensitivity"]
    assert {part["value"]: part["rows"] for part in parts} == seasons
    assert sum(part["retained"][0] for part in parts) == curve["levels"][0]["retained"] == 889
    assert {block["block"]: block["rows"] for block in sensitivity["without"]} == seasons
    assert sensitivity["rests_on"] is None


FLAT, BOLD = ["degenerate", "undiscriminating"], ["degenerate", "overconfident", "undiscriminating"]
# Runs, documents, cells, wrong, bins, flags; then ECE, binned AUROC and exact AUROC as they were printed.
BENCHMARK = {
    "separate/nova_lite/sonnet46": ((112, 7, 70320, 55, 1, FLAT), ("0.0037", "0.500", "0.417")),
    "separate/nova_2_lite/sonnet46": ((112, 7, 70242, 64, 1, FLAT), ("0.0005", "0.500", "0.465")),
    "separate/sonnet5/sonnet46": ((112, 7, 70242, 66, 8, []), ("0.0244", "0.772", "0.859")),
    "separate/nova_lite/nova_lite": ((58, 6, 11462, 2875, 1, BOLD), ("0.2441", "0.500", "0.541")),
    "integrated/nova_lite/sonnet46": ((14, 7, 8818, 0, 2, ["degenerate"]), ("0.0031", None, None)),
    "integrated/nova_2_lite/sonnet46": ((14, 7, 8820, 0, 1, ["degenerate"]), ("0.0007", None, None)),
    "integrated/sonnet5/sonnet46": ((14, 7, 8820, 0, 3, []), ("0.0197", None, None)),
    "integrated/nova_lite/nova_lite": ((6, 5, 998, 318, 1, BOLD), ("0.310", "0.500", "0.5594")),
}


def test_the_extraction_benchmark(cli, shared):
    run = cli(*sorted((shared / "extraction-benchmark" / "v0.6.8").glob("*.json")), ARMS)
    arms = sections(run.report, "calibration", "accounting", "selective_risk", "review")
    for name, (counts, printed) in BENCHMARK.items():
        group, account, *_ = arms[name]
        sizes = (account["runs"], account["documents"], group["rows"], account["errors"], group["bin_coverage"])
        assert (*sizes, group["flags"]) == counts, name
        for field, text in zip(("expected_calibration_error", "auroc_binned", "auroc"), printed, strict=True):
            assert (text and f"{group[field]:.{len(text) - 2}f}") == text and (group[field] is None) == (text is None)
    briers = ["separate/nova_2_lite/sonnet46", "separate/sonnet5/sonnet46", "integrated/nova_lite/nova_lite"]
    assert [round(arms[name][0]["brier"], 4) for name in briers] == [0.0009, 0.0014, 0.3112]

    lost = {name: list(arms[name][1]["excluded"].values()) for name in BENCHMARK if arms[name][1]["directional"]}
    assert lost == {
        "separate/nova_lite/nova_lite": [26, 0, 6, 22, 0],
        "integrated/nova_lite/nova_lite": [6, 0, 0, 2, 0],
    }
    off = [account for name, (_, account, *_) in arms.items() if name.startswith("off/")]
    assert [(account["rows"], account["excluded"]["no_confidence"]) for account in off] == [(0, 7)] * 4

    best = "separate/sonnet5/sonnet46"
    assert [name for name, arm in arms.items() if arm[0]["ranking"] == "ranks"] == [best]
    assert [name for name, arm in arms.items() if not arm[3]["review_all"]] == [best]
    assert {arm[2]["recommendation"]["kind"] for arm in arms.values()} == {"no_threshold"}
    assert arms[best][1]["concentration"] == {"unit": "run", "units": 4, "of_units": 112, "errors": 63}
    assert "63 of" in run.page
    contrasts = run.report["calibration"]["contrasts"]
    assert [contrast["axis"] for contrast in contrasts] == ["confidence_model", "extraction_model"]
    assert "/".join(contrasts[0]["arms"][0].values()) == best


def test_the_next_release_of_the_extraction_benchmark(cli, shared):
    run = cli(*(shared / "extraction-benchmark" / "v0.6.9").glob("*.json"), ARMS)
    arms = sections(run.report, "calibration", "accounting")
    (separate, _), (integrated, account) = (arms[f"{name}/nova_2_lite/sonnet46"] for name in ("separate", "integrated"))
    assert (separate["rows"], separate["wrong_rows"], round(separate["auroc"], 3)) == (70260, 68, 0.465)
    assert (integrated["rows"], account["directional"]) == (4820, True)
