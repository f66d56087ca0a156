"""Numbers and users' text, as they are printed."""

import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from markdown_it import MarkdownIt

import harn_eval
from harn_eval.render import markup, text

OUR_TAGS = {"h1", "h2", "h3", "p", "ul", "li", "strong", "em", "code", "pre", "img", "a", "blockquote", "br", "sub"}
OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
HOSTILE = ["a|b <img> *x* $y$", "_[x](y)_ `z` &amp; \\", "</summary><script>1</script> ~~s~~ {{ 7*7 }}", "=1+1 ![i](j)"]


class Rendered(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts, self.links, self.tables = [], [], [], []
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(page))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [dict(attrs).get("src") or dict(attrs).get("href")] if tag in ("img", "a") else []

    def handle_data(self, data):
        self.texts.append(data.strip())


def rows_of(names, size=400):
    random = np.random.default_rng(0)
    confidence = random.beta(6, 1, size * len(names)).round(2)
    return pl.DataFrame(
        {
            "backend": np.repeat(names, size),
            "id": np.tile(np.arange(size), len(names)),
            "confidence": confidence,
            "correct": random.random(len(confidence)) < confidence**0.3,
            HOSTILE[0]: random.choice(HOSTILE, len(confidence)),
        }
    )


@pytest.fixture(scope="module")
def hostile_run(tmp_path_factory):
    options = {"title": HOSTILE[1], "model_revision": HOSTILE[2], "budgets": {HOSTILE[3]: 0.2}, "target_error": 0.1}
    options |= {"composition_by": [HOSTILE[0]], "time_blocks": HOSTILE[0], "grid": "standard"}
    folder = tmp_path_factory.mktemp("hostile")
    baseline = harn_eval.evaluate(rows_of(HOSTILE[:2]), {"figures": False}).write(folder / "baseline")
    return harn_eval.evaluate(rows_of(HOSTILE), options | {"gate.baseline": baseline}).write(folder / "run")


@pytest.mark.slow
@pytest.mark.parametrize("file", ["report.md", "gate.md"])
def test_names_stay_text_in_markdown(hostile_run, file):
    page = (hostile_run / file).read_text("utf-8")
    rendered = Rendered(page)
    assert set(rendered.tags) <= OUR_TAGS
    assert all(re.fullmatch(r"figures/\w+\.svg|errors\.csv|#[\w-]+", link) for link in rendered.links)
    assert set(HOSTILE) <= set(rendered.texts)
    assert not re.search(r"(?<!\\)\$", page), "GitHub would set it as mathematics"


def test_every_table_is_rectangular(hostile_run):
    tables = re.findall(r"(?:^\|.*\n)+", (hostile_run / "report.md").read_text("utf-8"), re.MULTILINE)
    assert len(tables) > 10
    for table in tables:
        assert len({len(re.findall(r"(?<!\\)\|", line)) for line in table.splitlines()}) == 1, table


def test_names_stay_text_in_figures(hostile_run):
    figures = sorted((hostile_run / "figures").iterdir())
    assert [figure.stem for figure in figures] == ["bounds", "reliability", "review", "risk_coverage"]
    for figure in figures:
        texts = [element.text for element in ElementTree.parse(figure).iter("{http://www.w3.org/2000/svg}text")]
        assert {HOSTILE[0], HOSTILE[1]} <= set(texts)


def test_names_stay_text_in_the_terminal(cli, tmp_path):
    rows_of(["\x1b[2Jcleared", "two\nlines", "\u202eturned"]).write_csv(tmp_path / "rows.csv")
    run = cli("rows.csv")
    assert all(line.isprintable() for line in run.stdout.splitlines())
    assert r"\x1b[2Jcleared" in run.stdout
    assert "\x1b" not in run.page and "\u202e" not in run.page


def test_many_groups_go_to_a_file_where_names_are_not_formulas(tmp_path):
    names = [f"=cmd{number:03}" for number in range(70)]
    folder = harn_eval.evaluate(rows_of(names, 20).drop("id"), {"figures": False}).write(tmp_path / "run")
    assert pl.read_csv(folder / "groups.csv")["backend"].to_list() == [f"'{name}" for name in names]
    page = (folder / "report.md").read_text("utf-8")
    assert "at most 60 of the 70 groups" in page and page.partition("\n## ")[0].count("| =cmd") == 60


def test_a_printed_bound_is_never_below_its_value():
    for value in [*np.random.default_rng(0).random(2000) ** 4, 0.05, 0.049508, 1.0]:
        printed = float(text.bound(float(value)).removesuffix("%") + "e-2")
        assert value <= printed <= value * 1.011


@pytest.mark.parametrize("value", [0.0, 1.0, 0.95, 0.99999, 1e-7, 0.1 + 0.2, 0.9998810291290283])
def test_a_printed_threshold_parses_back(value):
    assert float(text.threshold(value)) == value


@pytest.mark.parametrize(
    ("value", "printed"),
    [(0, "0%"), (1, "100%"), (0.444, "44.4%"), (0.99999, "99.999%"), (0.00002, "0.0020%"), (None, "—")],
)
def test_percentages_reach_the_ends_only_when_exact(value, printed):
    assert text.percent(value) == printed


@pytest.mark.parametrize(
    ("value", "printed"), [(1e-16, "0%"), (-1e-16, "0%"), (1 - 2e-16, "100%"), (1 + 2e-16, "100%")]
)
def test_a_percentage_does_not_show_the_rounding_of_weighted_sums(value, printed):
    assert text.percent(value) == printed


def test_a_command_cannot_leave_its_code_block():
    assert Rendered(markup.fenced("a ``` b\n# c")).tags == ["pre", "code"]
