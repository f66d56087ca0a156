"""A study cannot run code, read the environment or exhaust the machine."""

import json
import sys

import pytest

SECRET = "not-for-the-page"
MAKE_FOLDER = "{_target_: os.mkdir, path: made}"


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("HARN_SECRET", SECRET)


def written(result):
    files = [path.read_bytes() for path in result.folder.rglob("*") if path.is_file()]
    return result.stdout + result.stderr + b"".join(files).decode("latin-1")


@pytest.mark.parametrize(
    "study",
    [
        "_target_: os.mkdir",
        f"data: {MAKE_FOLDER}",
        f"budgets: {{a: {MAKE_FOLDER}}}",
        f"hydra: {{callbacks: {{a: {MAKE_FOLDER}}}}}",
        "hydra.searchpath: ['file://.']",
        "defaults: [{override hydra/launcher: ray}]",
        "defaults: [other]",
        "defaults: [{grid: '${oc.env:HARN_SECRET}'}]",
        "grid: ../config",
        "title: !!python/object/apply:os.mkdir [made]",
        "title: ${oc.env:HARN_SECRET}",
        "title: ${${model_revision}:HARN_SECRET}\nmodel_revision: oc.env",
        "title: \\\\${oc.env:HARN_SECRET}",
        'title: "\\x24{oc.env:HARN_SECRET}"',
        "title: ${hydra.runtime.cwd}",
        "title: ${title}",
        "groups: [{backend: '${oc.env:HARN_SECRET}'}]",
        "groups: !!pairs [{backend: '${oc.env:HARN_SECRET}'}]",
        "groups: !!set {'${oc.env:HARN_SECRET}'}",
        "budgets.a: ${oc.env:HARN_SECRET}",
        "${oc.env:HARN_SECRET}: 1",
        "title: ???",
        "execution: {scheduler: own-scheduler}",
        "Execution.Scheduler: own-scheduler",
        "template: /proc/self/environ",
        "data: {labels: /proc/self/environ}",
        "holdout: {paths: /proc/self/env*}",
    ],
)
def test_code_and_the_environment_are_refused(cli, save, answers, tmp_path, study):
    result = cli(save("s.yaml", study), answers)
    assert result.refusal["reason"] in ("invalid_options", "invalid_template", "empty_corpus", "unreadable_file")
    assert SECRET not in written(result)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "study",
    [
        "title: \\${oc.env:HARN_SECRET}",
        "budgets: {'${oc.env:HARN_SECRET}': 0.1}",
        "title: ${model_revision}${served_model_id}\nmodel_revision: $\nserved_model_id: '{oc.env:HARN_SECRET}'",
    ],
)
def test_what_only_looks_like_a_resolver_stays_text(cli, save, answers, study):
    first = cli(save("s.yaml", study), answers)
    for result in (first, cli(first.folder / "study.yaml")):
        assert "${oc.env:HARN_SECRET}" in json.dumps(result.report["study"])
        assert SECRET not in written(result)


def test_a_study_can_be_one_mebibyte_and_no_more(cli, save, answers):
    assert cli(save("s.yaml", "#" * 2**20), answers).code == 0
    assert "at most 1 MiB" in cli(save("s.yaml", "#" * (2**20 + 1)), answers).refusal["detail"]


@pytest.mark.parametrize("study", ["groups: &a [*a]", "groups: " + "[" * 600], ids=["cycle", "deep"])
def test_endless_nesting_is_refused(cli, save, answers, study):
    assert "deep" in cli(save("s.yaml", study), answers).refusal["detail"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")
def test_aliases_are_counted_without_being_expanded(process, save, answers):
    levels = [f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}" for n in range(1, 30)]
    caps = "import resource as r; r.setrlimit(r.RLIMIT_DATA, (2**30,) * 2); r.setrlimit(r.RLIMIT_CPU, (10, 10))"
    study = save("s.yaml", "\n".join(["a0: &a0 {k: v}", *levels]))
    run = process(study, answers, before=caps, env={"POLARS_MAX_THREADS": "1"})
    assert "aliases expanded" in json.loads(run.communicate()[1])["detail"]
    assert run.returncode == 2
