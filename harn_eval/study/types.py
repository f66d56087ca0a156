"""The kinds of value that a study holds, each with the shorthands that people type."""

import os
import re
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, with_config
from typing_extensions import TypedDict

from harn_eval import limits


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        # Measuring a text also refuses half a surrogate pair, which no file could hold.
        str_max_length=limits.STUDY_BYTES,
        defer_build=True,
    )


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_label(value: Any) -> Any:
    # A fraction is left to be refused: YAML has already turned 1.10 into 1.1.
    return str(value).lower() if isinstance(value, int) else value


def _as_path(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        value = os.fspath(value)
        if b"\0" in os.fsencode(value):
            raise ValueError("a path cannot hold a NUL character")
    return value


def _as_number(value: Any) -> Any:
    """A number in quotes, or a percentage."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*(%?)", value.strip())
    if not match:
        raise ValueError("write a number with a decimal point, such as 0.05, or a percentage, such as 5%")
    return float(Decimal(match[1]) / (100 if match[2] else 1))


def _as_integer(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.strip().isdecimal() else value


NUMBER = BeforeValidator(_as_number)
INTEGER = BeforeValidator(_as_integer)
ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

Share = Annotated[float, Field(ge=0, le=1), NUMBER]
Portion = Annotated[float, Field(gt=0, le=1), NUMBER]
Rate = Annotated[float, Field(gt=0, lt=1), NUMBER]
Count = Annotated[int, Field(ge=0, le=limits.ROWS), INTEGER]
PositiveCount = Annotated[int, Field(ge=1, le=limits.ROWS), INTEGER]
Seed = Annotated[int, Field(ge=0, lt=2**128), INTEGER]
Switch = Annotated[bool, Field(strict=False)]  # Also yes, no, on and off.


class GridRange(Settings):
    start: Share = 0.0
    stop: Share = 1.0
    step: Annotated[float, Field(gt=0), NUMBER]

    def points(self) -> list[float]:
        """Both ends included, in decimal arithmetic, so that the grid holds 0.3 itself."""
        start, stop, step = (Decimal(repr(value)) for value in (self.start, self.stop, self.step))
        if stop < start:
            raise ValueError("stop is below start; swap them")
        if (stop - start) / step >= limits.FAMILY:
            raise ValueError(f"the grid has over {limits.FAMILY:,} thresholds, the limit; use a larger step")
        return [float(start + index * step) for index in range(int((stop - start) / step) + 1)]


def _expand_steps(value: Any) -> list[Any]:
    points: list[Any] = []
    for item in _as_list(value):
        points += GridRange.model_validate(item).points() if isinstance(item, dict) else [item]
        if len(points) > limits.FAMILY:
            raise ValueError(f"the grid has over {limits.FAMILY:,} thresholds, the limit; use fewer")
    return points


class Selector(Settings):
    column: str = Field(description="`confidence`, `margin`, `entropy` or the name of a column.")
    direction: Literal["higher", "lower"] = Field(description="Which end is retained first.")


_DIRECTIONS = dict.fromkeys(("higher", "high", "max", "descending", "desc"), "higher")
_DIRECTIONS |= dict.fromkeys(("lower", "low", "min", "ascending", "asc"), "lower")


def _as_selectors(value: Any) -> Any:
    """A map of columns to directions is a list of selectors too."""
    is_map = isinstance(value, dict) and "column" not in value
    return [{column: direction} for column, direction in value.items()] if is_map else _as_list(value)


def _as_selector(value: Any) -> Any:
    """`age`, `age:lower`, `{age: lower}` or `{column: age, direction: lower}`."""
    if isinstance(value, str):
        column, _, direction = value.rpartition(":")
        value = {column: direction} if column and direction.lower() in _DIRECTIONS else {"column": value}
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and (value.keys() != {"column"}):
        ((column, direction),) = value.items()
        value = {"column": column, "direction": direction}
    if value.keys() - {"column", "direction"}:
        raise ValueError("write a selector as COLUMN, COLUMN:lower or {column: COLUMN, direction: lower}")
    direction = value.get("direction", "lower" if value.get("column") == "entropy" else "higher")
    return value | {"direction": _DIRECTIONS.get(str(direction).lower(), direction)}


Label = Annotated[str, BeforeValidator(_as_label, json_schema_input_type=str | int | bool)]
# A list is taken too, as a paragraph for each entry.
Paragraphs = Annotated[
    Label, BeforeValidator(lambda value: "\n\n".join(map(str, value)) if isinstance(value, list) else value)
]
FilePath = Annotated[str, Field(min_length=1), BeforeValidator(_as_path)]
TextOrBlank = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
Flag = Literal["too_few_rows", "degenerate", "overconfident", "miscalibrated", "undiscriminating"]

Names = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=list[str] | str)]
Labels = Annotated[list[Label], BeforeValidator(_as_list, json_schema_input_type=list[str | int | bool])]
FilePaths = Annotated[list[FilePath], BeforeValidator(_as_list, json_schema_input_type=list[str] | str)]
Flags = Annotated[list[Annotated[Flag, ANY_CASE]], BeforeValidator(_as_list, json_schema_input_type=list[Flag] | Flag)]
Format = Literal[
    "csv",
    "tsv",
    "jsonl",
    "json",
    "parquet",
    "xlsx",
    "npz",
    "benchmark",
    "extraction",
    "lm_eval",
    "inspect",
    "openai_batch",
]

Scale = (
    Annotated[Literal["probability", "percent", "logprob", "logit"], ANY_CASE] | Annotated[float, Field(gt=0), NUMBER]
)
_Values = Annotated[Labels, Field(min_length=1)]
Condition = _Values | Annotated[dict[Literal["not"], _Values], Field(min_length=1)]
Grid = Annotated[
    list[Share], BeforeValidator(_expand_steps, json_schema_input_type=list[Share | GridRange] | GridRange | Share)
]
Selectors = Annotated[
    list[Annotated[Selector, BeforeValidator(_as_selector)]],
    BeforeValidator(_as_selectors, json_schema_input_type=list[str | dict[str, str]] | dict[str, str] | str),
]


@with_config(ConfigDict(extra="allow", strict=True))
class NamedGroup(TypedDict, extra_items=Label):  # type: ignore[call-arg]
    """A group's name in each `group_by` column, and perhaps a target for it alone."""

    target_error: NotRequired[Rate]


DeclaredGroup = Annotated[
    Annotated[NamedGroup, Tag("[map]")] | Annotated[list[Label], Tag("[list]")],
    Discriminator(lambda value: "[map]" if isinstance(value, dict) else "[list]"),
    BeforeValidator(
        lambda value: value if isinstance(value, dict) else _as_list(value),
        json_schema_input_type=dict[str, str | int | float] | list[str | int] | str | int,
    ),
]
