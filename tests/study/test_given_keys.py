"""A study records which keys the user gave."""

import pickle

import pytest

from harn_eval.cli.arguments import parse
from harn_eval.cli.composed import Command
from harn_eval.cli.sweep import plan_jobs
from harn_eval.study.options import study_from
from harn_eval.study.tags import with_keys


def test_a_key_that_equals_its_default_is_given_and_changes_nothing_else():
    study = study_from({"data": {"scale": "probability"}, "budgets.act": 0.01, "grid": "standard"})
    assert study.given == {"data.scale", "budgets", "thresholds"}
    plain = study_from({"budgets.act": 0.01, "method": "bonferroni"})  # Giving a grid, any grid, chooses the method.
    assert study == plain and study.model_dump() == plain.model_dump()
    assert pickle.loads(pickle.dumps(with_keys(study, {"data.sheet": "a"}))).given == study.given | {"data.sheet"}
    assert study_from().given == frozenset()


@pytest.mark.parametrize(
    ("words", "given"),
    [
        ([], {"seed", "data.scale"}),
        (["a.csv", "show=[]"], {"seed", "data.scale", "data.paths", "show"}),
        (["grid=standard", "~seed"], {"data.scale", "thresholds"}),
        (["fit={share:0.3}", "budgets.act=0.1"], {"seed", "data.scale", "fit.share", "budgets"}),
    ],
)
def test_files_presets_and_overrides_give_keys(tmp_path, words, given):
    (tmp_path / "s.yaml").write_text("seed: 1\ndata: {scale: probability}\n")
    assert Command(parse([str(tmp_path / "s.yaml"), *words])).study.given == given


def test_each_job_of_a_sweep_knows_its_keys():
    jobs, _ = plan_jobs(Command(parse(["a.csv", "-m", "seed=1,2", "grid=standard,coarse"])))
    assert [job.study.given for job in jobs] == [{"data.paths", "seed", "thresholds"}] * 4
