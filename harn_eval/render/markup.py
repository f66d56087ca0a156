"""Markdown for the templates. What is not `Markup` is text, and is escaped."""

import html
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from markupsafe import Markup

from harn_eval.render import text

_SPECIAL = re.compile(r"[\\`*\[\]|~$#@&<>]|(?<![^\W_])_|_(?![^\W_])|:(?=[^\s\d])|(?<=www)\.")
# MkDocs would show a backslash before these.
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {char: f"&#{ord(char)};" for char in "~$@:"}
_CELL = re.compile(r"\|((?:[^|\\]+|\\.)*)", re.DOTALL)
_NUMBER = re.compile(rf"[+−]?[\d,.]+(?:[% ]|$)|{text.UNDEFINED}$")


@lru_cache(8192)  # A page repeats its cells, and the jobs of a sweep repeat most of a page.
def _escape_text(words: str) -> Markup:
    return Markup(_SPECIAL.sub(lambda found: _ENTITIES.get(found[0], "\\" + found[0]), text.printable(words)))


def escape(value: object) -> Markup:
    return value if isinstance(value, Markup) else _escape_text(str(value))


def strip_markdown(line: str) -> str:
    """The plain text of a line that a template wrote, for the terminal."""
    return html.unescape(re.sub(r"\\(.)|\*\*|`", r"\1", line))


def unwrap(lines: str) -> str:
    """In a template, an indented line continues the line before it."""
    return re.sub(r"\n +", " ", lines)


def series(parts: Iterable[str], most: int = 6) -> Markup:
    return Markup(text.series(map(escape, parts), most))


def code(words: str) -> Markup:
    """For a sentence: a table would still split it at a bar."""
    fence = "`" * (1 + max(map(len, re.findall("`+", words)), default=0))
    space = " " if "`" in words else ""
    return Markup(f"{fence}{space}{text.printable(words)}{space}{fence}")


def fenced(command: str) -> Markup:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    return Markup(f"{fence}sh\n{text.printable(command)}\n{fence}")


def paragraphs(prose: str) -> list[Markup]:
    """A user's text, none of which may start a list or a rule."""
    found = (escape(" ".join(block.split())) for block in re.split(r"\n\s*\n", prose) if block.strip())
    return [Markup(re.sub(r"^(\d*)([-+.)])", r"\1\\\2", block)) for block in found]


def _call_for_each(items: Iterable[Any], caller: Callable[..., str]) -> list[str]:
    return [unwrap(caller(*item) if type(item) is tuple else caller(item)).strip() for item in items]


def listed(items: Iterable[Any], most: int = 6, *, caller: Callable[..., str]) -> Markup:
    """`{% call(item) listed(items) %}`: the body for each item, joined as in "a, b and c"."""
    return Markup(text.series(_call_for_each(items, caller), most))


def table(items: Iterable[Any], *, caller: Callable[..., str]) -> Markup:
    """`{% call(item) table(items) %}`: a row for each item. The body has `| heading | value` for each column.

    A column with no value in any row is left out, and a column of numbers is aligned to the right.
    """
    rows = [[cell.strip() for cell in _CELL.findall(row)] for row in _call_for_each(items, caller)]
    columns = []
    for index in range(1, len(rows[0]) if rows else 0, 2):
        values = [row[index] or text.UNDEFINED for row in rows]
        if set(values) != {text.UNDEFINED}:
            alignment = "--:" if all(map(_NUMBER.match, values)) else "---"
            columns.append([rows[0][index - 1], alignment, *values])
    lines = [f"| {' | '.join(cells)} |\n" for cells in zip(*columns, strict=True)]
    if lines:
        lines[1] = lines[1].replace(" ", "")
    return Markup("".join(lines))
