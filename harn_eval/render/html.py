"""The page as one HTML file, which runs no script and fetches nothing, whatever a template put in the Markdown."""

import base64
import re
from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files
from typing import Any

from harn_eval.render.text import printable

# Raw HTML is shown as text, but for these tags with no attributes.
_OTHER_TAG = re.compile(r"<(?!/?(?:details|summary|br|sub|sup|b|i|em|strong)>)")
# A cell with such a name may break it anywhere, or its table could grow wider than the page.
_LONG_WORD = re.compile(r"[\w/.]{18}")
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def data_address(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def html_page(markdown: str, title: str, figures: Mapping[str, str]) -> str:
    """`figures` has the SVG of each address that the Markdown may show."""
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

    def raw(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
        return _OTHER_TAG.sub("&lt;", tokens[index].content)

    def image(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
        svg, meaning = figures.get(str(tokens[index].attrs["src"])), escape(tokens[index].content)
        return f'<img src="{data_address(svg)}" alt="{meaning}">' if svg else meaning

    def heading(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
        anchor = re.sub(r"[^\w ]", "", tokens[index + 1].content.lower()).replace(" ", "-")  # As GitHub has it.
        return f'<{tokens[index].tag} id="{anchor}">'

    def cell(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
        style = f' style="{align}"' if (align := tokens[index].attrs.get("style")) else ""
        kind = ' class="long"' if _LONG_WORD.search(tokens[index + 1].content) else ""
        return f"<{tokens[index].tag}{style}{kind}>"

    parser = MarkdownIt("commonmark").enable("table")
    rules = {"html_block": raw, "html_inline": raw, "image": image, "heading_open": heading}
    for kind, rule in (rules | {"th_open": cell, "td_open": cell}).items():
        parser.add_render_rule(kind, rule)
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(printable(title))}</title>\n"
        f"<style>\n{files('harn_eval.templates').joinpath('page.css').read_text('utf-8')}</style>\n"
        f"</head>\n<body>\n{parser.render(markdown)}</body>\n</html>\n"
    )
