from pathlib import Path

import pytest
from release_rows import answers, saved


@pytest.fixture
def rendered(cli):
    def run(text):
        Path("own.md.j2").write_text(text)
        return cli(saved("rows.csv", answers(200)), "template=own.md.j2")

    return run


def test_it_can_extend_the_packaged_page(rendered):
    run = rendered(
        '{% extends "report.md.j2" %}{% block title %}# Ours: {{ report.selective_risk.rows }}\n{% endblock %}'
    )
    assert run.page.startswith("# Ours: 200") and "## Reproduce" in run.page


@pytest.mark.parametrize(
    "text",
    [
        "{{ report.__class__ }}",
        "{{ report | attr('__dict__') }}",
        "{{ report.parse_file('note.txt') }}",
        "{{ cycler.__init__.__globals__.os.environ }}",
        "{{ '{0.__class__.__name__}'.format(report) }}",
        "{{ study.clear() }}",
        "{% include 'note.txt' %}",
        "{% include '../pyproject.toml' %}",
        "{{ environ }}",
        "{{ 1 / 0 }}",
        "{% if %}",
        "",
    ],
)
def test_a_fault_or_a_reach_outside_the_report_is_a_refusal(rendered, text):
    Path("note.txt").write_text("private words")
    run = rendered(text)
    assert run.refusal["reason"] == "invalid_template"
    assert "private words" not in run.stderr and not (run.folder / "report.md").exists()


def test_a_missing_template_is_a_refusal(cli):
    assert cli(saved("rows.csv", answers(200)), "template=absent.j2").refusal["reason"] == "invalid_template"
