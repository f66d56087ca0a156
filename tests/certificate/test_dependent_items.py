import harn_eval


def test_documents_of_one_row_do_not_hide_an_item_that_comes_back():
    rows = [{"id": number % 5, "document": number, "confidence": 0.9, "correct": True} for number in range(300)]
    (group,) = harn_eval.evaluate(rows).selective_risk.groups
    assert (group.cluster_by, group.independent_rows, group.recommendation.kind) == ("id", 5, "no_threshold")


def test_the_labels_that_a_first_threshold_takes_are_foretold():
    scores = [1 - number / 1000 for number in range(200)]
    options = {"method": "staircase", "target_error": 0.1, "data.unlabelled": "pending"}

    def after(labels):
        rows = [{"confidence": score, "correct": True if n < labels else None} for n, score in enumerate(scores)]
        return harn_eval.evaluate(rows, options)

    assert [after(labels).labelling.groups[0].labels_to_first for labels in (0, 36, 37)] == [37, 1, None]
    assert after(37).selective_risk.groups[0].recommendation.accepted == 37
