"""What all contracts share."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from harn_eval.contracts.rows import Rows, json_parts
from harn_eval.refusal import Overrides, RefusalError, RefusalReason, as_overrides

Interval = tuple[float, float]


def about(meaning: str) -> Any:
    return Field(description=meaning)


def only_if_set(meaning: str) -> Any:
    """A field that the JSON has only where it is not None."""
    return Field(description=meaning, exclude_if=lambda value: value is None)


# Counts are of labels, so with sampling weights their ratio is not the population's error.
WeightedError = Annotated[float | None, only_if_set("With sampling weights: the weighted error among those rows.")]


class Contract(BaseModel):
    # Refusing NaN here is what keeps the JSON strict: an undefined number has to be None.
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True, protected_namespaces=())

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """Long lists are cut, or a notebook would print megabytes."""
        for name, value in super().__repr_args__():
            yield name, [*value[:3], ...] if isinstance(value, list | Rows) and len(value) > 20 else value


class Keyed(Contract):
    key: dict[str, str] = Field(description="The group: a map from column name to text.")


Identity = tuple[tuple[str, str], ...]


class HasKey(Protocol):
    @property
    def key(self) -> dict[str, str]: ...


Section = TypeVar("Section", bound=HasKey)


def identity(key: dict[str, str]) -> Identity:
    """A key that can be hashed, whatever the order of its columns."""
    return tuple(sorted(key.items()))


def by_key(groups: Iterable[Section]) -> dict[Identity, Section]:
    """Groups, and their sections of a report, are joined by this, and never by position."""
    return {identity(group.key): group for group in groups}


class Offer(Contract):
    meaning: str = about("One way to read the input.")
    options: dict[str, Any] = about("The config keys to add for it.")


class _RefusedAttributeError(RefusalError, AttributeError):
    """An `AttributeError` too, so that `hasattr` works on a `Refused`."""


class Refused(Contract):
    kind: Literal["refused"] = "refused"
    reason: RefusalReason = about("A stable name for the kind of fault.")
    detail: str = about("The place, the cause and the remedy.")
    rows: int = about("How many rows share the fault; 0 where it is not about rows.")
    choices: list[Offer] = Field(
        [], exclude=True, description="In Python: each way to read the input, likeliest first."
    )

    def __bool__(self) -> Literal[False]:
        return False

    def __getattr__(self, name: str) -> Any:
        """Code that takes this for a report gets the refusal as an exception."""
        if name.startswith("_"):
            return super().__getattr__(name)  # type: ignore[misc]
        raise _RefusedAttributeError(self.reason, self.detail, self.rows)

    @classmethod
    def of(cls, error: RefusalError, spell: Callable[[Overrides], str] = as_overrides) -> "Refused":
        """`spell` gives what the user types for a choice: a command, or options in Python."""
        # A file name can hold bytes that are not text, and JSON cannot.
        detail = error.worded(spell).encode(errors="backslashreplace").decode()
        choices = [Offer(meaning=choice.meaning, options=choice.overrides) for choice in error.choices]
        return cls(reason=error.reason, detail=detail, rows=error.rows, choices=choices)


Stored = TypeVar("Stored", bound=BaseModel)


def read_stored(model: type[Stored], path: Path, remedy: str, context: Any = None) -> Stored:
    try:
        return model.model_validate_json(path.read_bytes(), context=context)
    except OSError as error:
        raise RefusalError("unreadable_file", f"{path}: cannot be read ({error.strerror}). {remedy}") from None
    except ValidationError as error:
        if any(fault["loc"] == ("contract",) for fault in error.errors()):
            detail = f"{path}: not a format that this harn-eval knows. Check the file, or upgrade harn-eval."
            raise RefusalError("newer_format", detail) from None
        raise RefusalError("damaged_run", f"{path}: the file is damaged. {remedy}") from None


def finite_or_none(value: Any) -> float | None:
    number = float(value)
    return number if math.isfinite(number) else None


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def digest_of(content: Any) -> str:
    """SHA-256 of the compact JSON of contracts, or of the same content parsed back from JSON."""
    digest = hashlib.sha256()
    for part in json_parts(content):
        digest.update(part)
    return f"sha256:{digest.hexdigest()}"
