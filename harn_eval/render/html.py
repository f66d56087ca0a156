"""The page as one HTML file, which runs no script and fetches nothing, whatever a template put in the Markdown."""

import base64
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache
from html import escape
from importlib.resources import files
from itertools import repeat
from typing import TYPE_CHECKING, Any

from harn_eval.render.text import printable

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.token import Token

# Raw HTML is shown as text, but for these tags with no attributes.
_OTHER_TAG = re.compile(r"<(?!/?(?:details|summary|br|sub|sup|b|i|em|strong)>)")
# A cell with such a name may break it anywhere, or its table could grow wider than the page.
_LONG_WORD = re.compile(r"[\w/.]{18}")
# No escaped bar, no link or image, whose meaning can lie outside the cell, and no space but the ordinary one.
_ROW = r"\|(?:[^\s\[\\]| |\\(?=[^|]))*+(?<=\|)\n"
_PLAIN_TABLE = re.compile(rf"{_ROW}\|(?:-+:?\|)+\n(?:{_ROW})+(?=\n|\Z)")
_PLAIN_CELL = re.compile(r"[A-Za-z0-9 .,%()/+-]*")
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def data_address(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def _raw(_: Any, tokens: Sequence["Token"], index: int, *__: Any) -> str:
    return _OTHER_TAG.sub("&lt;", tokens[index].content)


def _image(_: Any, tokens: Sequence["Token"], index: int, __: Any, env: Mapping[str, Any]) -> str:
    svg, meaning = env["figures"].get(str(tokens[index].attrs["src"])), escape(tokens[index].content)
    return f'<img src="{data_address(svg)}" alt="{meaning}">' if svg else meaning


def _heading(_: Any, tokens: Sequence["Token"], index: int, *__: Any) -> str:
    anchor = re.sub(r"[^\w ]", "", tokens[index + 1].content.lower()).replace(" ", "-")  # As GitHub has it.
    return f'<{tokens[index].tag} id="{anchor}">'


def _link(_: Any, tokens: Sequence["Token"], index: int, __: Any, env: Mapping[str, Any]) -> str:
    address = str(tokens[index].attrs["href"])
    if address.endswith(("report.md", "summary.md")) and address not in env["without_html"]:
        address = address.removesuffix(".md") + ".html"
    return f'<a href="{escape(address)}">'


def _cell_tag(tag: str, style: object, content: str) -> str:
    kind = ' class="long"' if _LONG_WORD.search(content) else ""
    return f'<{tag} style="{style}"{kind}>' if style else f"<{tag}{kind}>"


def _cell(_: Any, tokens: Sequence["Token"], index: int, *__: Any) -> str:
    return _cell_tag(tokens[index].tag, tokens[index].attrs.get("style"), tokens[index + 1].content)


@lru_cache(8192)
def _whole_cell(tag: str, style: str, content: str) -> str:
    inside = content if _PLAIN_CELL.fullmatch(content) else _parser().renderInline(content)
    return f"{_cell_tag(tag, style, content)}{inside}</{tag}>\n"


def _plain_table(state: "StateBlock", line: int, _: int, silent: bool) -> bool:
    """A table as `markup.table` writes it, as one token. Most of a page is such cells, and each would make three."""
    found = None if silent or state.level else _PLAIN_TABLE.match(state.src, state.bMarks[line])
    if not found:
        return False
    head, rule, *body = ([cell.strip(" ") for cell in row.split("|")[1:-1]] for row in found[0].split("\n")[:-1])
    if any(len(cells) != len(rule) for cells in (head, *body)):
        return False
    styles = ["text-align:right" if cell.endswith(":") else "" for cell in rule]

    def rows(tag: str, lines: list[list[str]]) -> str:
        return "".join(f"<tr>\n{''.join(map(_whole_cell, repeat(tag), styles, cells))}</tr>\n" for cells in lines)

    parts = f"<thead>\n{rows('th', [head])}</thead>\n<tbody>\n{rows('td', body)}</tbody>\n"
    state.push("plain_table", "", 0).content = f"<table>\n{parts}</table>\n"
    state.line = line + 2 + len(body)
    return True


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark").enable("table")
    parser.block.ruler.before("table", "plain_table", _plain_table)
    parser.add_render_rule("plain_table", lambda _, tokens, index, *__: tokens[index].content)
    rules = {"html_block": _raw, "html_inline": _raw, "image": _image, "heading_open": _heading, "link_open": _link}
    for kind, rule in (rules | {"th_open": _cell, "td_open": _cell}).items():
        parser.add_render_rule(kind, rule)
    return parser


def html_page(markdown: str, title: str, figures: Mapping[str, str], without_html: Collection[str] = ()) -> str:
    """`figures` has the SVG of each address that the Markdown may show.

    A link to another of our pages leads to its HTML, unless its address is in `without_html`.
    """
    body = _parser().render(markdown, {"figures": figures, "without_html": without_html})
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(printable(title))}</title>\n"
        f"<style>\n{files('harn_eval.templates').joinpath('page.css').read_text('utf-8')}</style>\n"
        f"</head>\n<body>\n{body}</body>\n</html>\n"
    )


def page_files(name: str, markdown: str, title: str, figures: Mapping[str, str]) -> dict[str, str]:
    """A page in both forms, with its figures."""
    return {f"{name}.md": markdown, f"{name}.html": html_page(markdown, title, figures), **figures}
