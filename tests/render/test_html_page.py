"""report.html is one file, with no script, that fetches nothing."""

import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from release_rows import answers, saved

import harn_eval
from harn_eval.render import html

TAGS = {"html", "head", "meta", "title", "style", "body", "h1", "h2", "h3", "p", "ul", "li", "strong", "em"}
TAGS |= {"code", "pre", "img", "a", "blockquote", "table", "thead", "tbody", "tr", "th", "td", "details", "summary"}
HOSTILE = "</title></summary><script>alert(1)</script><img src=x onerror=y> ![i](j) | `"


class Parsed(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed((folder / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data

    def values(self, name):
        return [value for own, value in self.attributes if own == name]

    @property
    def is_inert(self):
        names = {name for name, _ in self.attributes} - {"lang", "charset", "http-equiv", "content", "name"}
        return (
            self.tags <= TAGS
            and names <= {"id", "src", "alt", "href", "style", "class"}
            and all(value.startswith("data:image/svg+xml;base64,") for value in self.values("src"))
            and all(value.startswith("text-align:") for value in self.values("style"))
            and not any(":" in value for value in self.values("href"))
        )


def test_hostile_names_stay_text_and_the_figures_are_inside():
    rows = answers(4000, backend=[HOSTILE, "b"] * 2000).with_columns(
        pl.when(pl.col("correct") | (pl.int_range(4000) % 3 > 0))
        .then(pl.lit("fine"))
        .otherwise(pl.lit(HOSTILE))
        .alias(HOSTILE)
    )
    options = {"title": HOSTILE, "notes": HOSTILE, "slices": [HOSTILE], "target_error": 0.2}
    folder = harn_eval.evaluate(rows, options).write("run")
    page = Parsed(folder)
    assert page.is_inert and f"Where {HOSTILE} is {HOSTILE}" in page.text and f"Notes. {HOSTILE}" in page.text
    assert len(page.values("src")) == len(list((folder / "figures").iterdir())) > 0
    assert {link[1:] for link in page.values("href") if link.startswith("#")} <= set(page.values("id"))


def test_a_template_cannot_add_script_or_fetch(cli):
    attempts = [
        "<script>alert(1)</script>",
        "<details open ontoggle=alert(1)><summary onclick=x>s</summary></details>",
        "a <svg onload=x> <img src=//example.org/a.png> <!-- --> <iframe src=b>",
        "<style>@import 'a.css';</style>",
        "<meta http-equiv=refresh content='0;url=a'>",
        "![picture](//example.org/a.png) [link](javascript:alert(1)) [two](JaVa&#115;cript:x)",
        "{{ '<script>x</script>' | safe }}",
    ]
    Path("own.j2").write_text("\n\n".join(attempts))
    run = cli(saved("rows.csv", answers(200)), "template=own.j2")
    page = Parsed(run.folder)
    assert (
        page.is_inert
        and "<script>alert(1)</script>" in page.text
        and page.values("http-equiv") == ["Content-Security-Policy"]
    )


def test_an_own_template_keeps_every_released_block_also_while_labels_are_pending(cli):
    blocks = "title answer gate labelling certificate holdout calibration review risk_coverage comparisons stability"
    blocks = [*blocks.split(), "accounting", "licence", "details", "reproduce"]
    own = "".join(f"{{% block {name} %}}our-{name}\n\n{{{{ super() }}}}{{% endblock %}}" for name in blocks)
    Path("own.j2").write_text('{% extends "report.md.j2" %}' + own)
    page = cli(saved("rows.csv", answers(200).drop("correct")), "data.unlabelled=pending", "template=own.j2").page
    assert re.findall(r"our-(\w+)", page) == blocks and "## Labels" in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium")
def test_no_table_overflows_at_950_pixels(tmp_path):
    models = ["provider/Some-Long-Model-Name-3.1-70B-Instruct-20250219", "x" * 90, "small"]
    rows = pl.concat(
        answers(600, seed, 0, site=np.arange(600) % 2, page=np.arange(600) // 2, cost=np.arange(600) / 7).with_columns(
            backend=pl.lit(model), task=pl.lit(f"reading_comprehension_{seed}")
        )
        for model in models
        for seed in range(5)
    )
    options = {"group_by": ["backend", "task"], "slices": ["site"], "target_error": 0.2, "columns.cluster": "page"}
    folder = harn_eval.evaluate(rows, options | {"review.cost": 3, "figures": False}).write("run")
    page = re.sub("<meta http-equiv.*?>", "", (folder / "report.html").read_text("utf-8"))
    measure = "[...document.querySelectorAll('table')].map(t => t.scrollWidth - t.clientWidth)"
    opened = page.replace("<details>", "<details open>") + f"<script>document.title = {measure}</script>"
    (tmp_path / "opened.html").write_text(opened, "utf-8")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-sync"]
    flags += ["disable-component-update", f"user-data-dir={tmp_path / 'profile'}", "window-size=950,800", "dump-dom"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags), (tmp_path / "opened.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    overflows = re.search("<title>(.*?)</title>", shown)[1].split(",")
    assert len(overflows) > 10 and set(overflows) == {"0"}


PIECES = [
    "a",
    "1.5%",
    " ",
    " ",
    "**b**",
    "*",
    "_",
    "`",
    "\\",
    "\\|",
    "\\*",
    "&nbsp;",
    "&",
    "<b>",
    "<x>",
    '"',
    "≥",
    "\t",
]
PIECES += ["\xa0", "[n]", "![i](f)", "x" * 18, "|", "-", "\n", "<a:b>", "#"]


@pytest.mark.slow
@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.sampled_from(PIECES), max_size=3).map("".join), min_size=6, max_size=6),
    st.sampled_from(["", "", "text\n\n", "text\n", "- item\n", "> quote\n", "```\n", "<details>\n", "  ", "# h\n"]),
    st.sampled_from(["|---|--:|", "|---|--:|", "|-|-:|", "|:-:|---|", "|---|"]),
    st.sampled_from(["", "\n", "\n\n[n]: page\n", "\n\n[n]: page\n", "\nmore\n", "\n| a |\n", "\n---\n"]),
)
def test_a_table_is_written_as_the_general_parser_writes_it(cells, before, rule, after):
    head, *body = (f"| {cells[start]} | {cells[start + 1]} |" for start in (0, 2, 4))
    markdown = before + "\n".join([head, rule, *body]) + after
    quick = html.html_page(markdown, "", {"f": "<svg/>"})
    with html._parser().reset_rules():
        html._parser().disable("plain_table")
        assert quick == html.html_page(markdown, "", {"f": "<svg/>"})


def test_the_pages_own_tables_take_the_quick_way():
    markdown = harn_eval.evaluate(answers(400, backend=["a_b*", "c"] * 200)).to_markdown()
    kinds = [token.type for token in html._parser().parse(markdown)]
    assert kinds.count("plain_table") > 5 and "table_open" not in kinds
