"""Markdown that is put together in code. What is not `Markup` is text, and is escaped."""

import re
from collections.abc import Collection, Iterable, Sequence

from markupsafe import Markup

from harn_eval.render import text

# None is a cell with nothing to say.
Cell = str | None


def escaped(value: object) -> Markup:
    return value if isinstance(value, Markup) else text.markdown(str(value))


def say(sentence: str, *values: object) -> Markup:
    """Our own Markdown, with a value in each `{}`."""
    return Markup(sentence.format(*map(escaped, values)))


def joined(parts: Iterable[str | None], between: str = " ") -> Markup:
    return Markup(between.join(escaped(part) for part in parts if part))


def series(parts: Iterable[str], most: int = 6) -> Markup:
    return Markup(text.series(map(escaped, parts), most))


def code(words: str) -> Markup:
    """For a sentence: a table would still split it at a bar."""
    fence = "`" * (1 + max(map(len, re.findall("`+", words)), default=0))
    space = " " * ("`" in words)
    return Markup(f"{fence}{space}{text.printable(words)}{space}{fence}")


def paragraphs(prose: str) -> list[Markup]:
    """A user's text, none of which may start a list or a rule."""
    found = (escaped(" ".join(block.split())) for block in re.split(r"\n\s*\n", prose) if block.strip())
    return [Markup(re.sub(r"^(\d*)([-+=.)])", r"\1\\\2", block)) for block in found]


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], words: Collection[int] = (0,)) -> Markup:
    """Columns hold numbers, apart from those in `words`. One that has nothing to say is left out."""
    body = list(rows)
    kept = [index for index in range(len(headings)) if any(row[index] is not None for row in body)]
    left = {index % len(headings) for index in words}

    def line(cells: Sequence[Cell]) -> str:
        return "| " + " | ".join(escaped(text.UNDEFINED if cells[i] is None else cells[i]) for i in kept) + " |"

    rule = "|" + "".join("---|" if index in left else "--:|" for index in kept)
    return Markup("\n".join([line(headings), rule, *map(line, body)]) if kept else "")


def at_least(threshold: float) -> Markup:
    return say("≥&nbsp;{}", text.threshold(threshold)) if threshold else say("Accept all")
