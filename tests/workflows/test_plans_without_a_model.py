"""A plan that names no model holds for every release of one."""


def test_only_what_a_plan_names_binds_it(cli, save, answers):
    study = save("s.yaml", {"data": {"paths": answers}, "served_model_id": "router"})
    cli(study, "mode=declare")
    assert cli(study, "model_revision=r2").report["plan"]["status"] == "declared"
    assert cli(study, "model_revision=r2", "served_model_id=other").report["plan"]["deviations"] == ["served_model_id"]
    assert cli(study, "model_revision=r2", "mode=declare").refusal["reason"] == "already_declared"


def test_a_declared_sweep_holds_for_a_later_release(cli, save, answers):
    study = save("s.yaml", {"data": {"paths": answers}, "hydra.sweeper.params": {"delta": "0.05,0.1"}})
    cli(study, "mode=declare")
    assert "xploratory" not in cli(study, "-m", "model_revision=r2").stdout
    assert "xploratory" in cli(study, "-m", "model_revision=r2,r3", "delta=0.1").stdout
