"""Every kind of page comes out whole on GitHub and in MkDocs with its default settings."""

import html
import re
import subprocess
import sys
from pathlib import Path

import cmarkgfm
import pytest
from release_rows import answers, blinded, saved

NAME = "a|b *c* _d_ $e ~f~ @g h:i <j> [k] #"


def assert_whole(markdown, rendered):
    assert not re.search("<[A-Za-z/!]", re.sub("(?s)```.*?```", "", markdown)), "the Markdown has HTML"
    assert rendered.count("<table") == len(re.findall(r"^\|--", markdown, re.MULTILINE))
    text = html.unescape(re.sub("<[^>]*>", "", re.sub(r"(?s)<(code|script)\b.*?</\1>", "", rendered)))
    assert not re.search(r"\||\*\*|\\|^- |\]\(", text.replace(NAME, ""), re.MULTILINE)


def build_site():
    Path("mkdocs.yml").write_text("site_name: Releases\n")
    built = subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict"], capture_output=True, text=True)
    assert built.returncode == 0 and "anchor" not in built.stderr, built.stderr
    pages = sorted(Path("docs").rglob("*.md"))
    for page in pages:
        markdown, place = page.read_text("utf-8"), Path("site", page.relative_to("docs").with_suffix(""))
        site_page = (place.parent if page.stem == "index" else place) / "index.html"
        assert_whole(markdown, site_page.read_text("utf-8").partition('role="main"')[2].partition("<footer")[0])
        assert_whole(markdown, cmarkgfm.github_flavored_markdown_to_html(markdown))
        assert (
            page.stem == "gate" or page.with_name(page.name.replace("index", "releases")).with_suffix(".html").exists()
        )
    return {page.stem for page in pages}


@pytest.mark.slow
def test_runs_a_sweep_a_monitor_and_their_index(cli):
    rows = answers(3000, first_id=0, backend=[NAME, "b"] * 1500, site=[NAME, "x", "y"] * 1000)
    study = [saved("rows.csv", rows), "target_error=0.1", "slices=[site]"]
    cli(output="docs/releases/example", figures=True)
    cli(*study, output="docs/releases/v1")
    cli(saved("worse.csv", blinded(rows)), *study[1:], "gate.baseline=docs/releases/v1", output="docs/releases/v2")
    cli("-m", "rows.csv", "target_error=0.05,0.1", output="docs/sweep", figures=True)
    cli("mode=monitor", "run=docs/releases/v1", "worse.csv", output="docs/monitor", figures=True)
    cli("mode=index", "docs/releases/*", output="docs", figures=True)
    assert build_site() == {"report", "gate", "summary", "monitor", "index"}


@pytest.mark.slow
@pytest.mark.shared
def test_the_extraction_benchmark(cli, shared):
    arms = "group_by=[assessment,confidence_model,extraction_model]"
    run = cli(shared / "extraction-benchmark/v0.6.8/*.json", arms, output="docs", figures=True)
    assert build_site() == {"report"} and "stack version 0.6.8" in run.page
