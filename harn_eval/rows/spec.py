"""What is read, and why. Code that reads rows sees this specification, and never a whole study."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from functools import cached_property
from typing import Any, Self

from pydantic import ValidationError

from harn_eval.formats.batch import ReaderOptions
from harn_eval.refusal import RefusalError
from harn_eval.rows.values import PLACEHOLDERS
from harn_eval.study.keys import Columns, Data, Study
from harn_eval.study.options import get_defaults
from harn_eval.study.tags import nest
from harn_eval.study.types import Selector

# A role is what a column means, such as `confidence`. Each is a key under `columns`.
ROLES = [name for name in Columns.model_fields if not name.endswith(("_values", "probabilities", "event"))]
LABEL_ROLES = ("expected", "correct", "outcome", "credit")
ANSWER_ROLES = (*LABEL_ROLES, "predicted", "confidence", "probability")
UNIT_ROLES = ("id", "cluster", "document", "run")
# A column with one of these names too often means something else, so it is read only when a key names it.
_ONLY_WHEN_NAMED = ("credit", "count", "weight")
_SERVED_ROLES = ("predicted", "confidence", "probability", "abstained", "question_id", "backend", "time")


class Purpose(Enum):
    CERTIFY = "the answers that a study is about"
    SET_ASIDE = "labelled rows that check a threshold or fit a score"
    SERVE = "new rows, for a policy to decide"
    AUDIT = "the labels of rows that a policy accepted"


@dataclass(frozen=True)
class ReadSpec:
    """Two reads with equal specifications give the same result. Most fields are the config keys of the same name."""

    purpose: Purpose
    data: Data
    columns: Columns
    group_by: list[str] | None = None
    signals: list[str] = field(default_factory=list)
    credit_range: list[float] = field(default_factory=lambda: [0.0, 1.0])
    level_order: list[str] | None = None
    selectors: list[Selector] | None = None
    loss: str = "zero_one"
    composition_by: list[str] = field(default_factory=list)
    time_blocks: str | None = None
    slices: list[str] | None = None
    show: list[str] = field(default_factory=list)
    # Whether the rows are labelled in a random order, round by round.
    is_sequential: bool = False
    # For a policy that was certified on floats as they were stored, and so must be served on those.
    floats_as_stored: bool = False

    # The rest decide only whether the rows are refused, and with what advice.
    min_rows: int = 0
    can_be_sequential: bool = True
    has_declared_groups: bool = False
    has_baseline: bool = False
    has_rows_set_aside: bool = False
    mixes_formats: bool = False

    @classmethod
    def of_answers(cls, study: Study) -> Self:
        return cls(
            Purpose.CERTIFY,
            study.data,
            study.columns,
            group_by=study.group_by,
            signals=study.fit.signals,
            credit_range=study.credit_range,
            level_order=study.level_order,
            selectors=study.selectors,
            loss=study.loss,
            composition_by=study.composition_by,
            time_blocks=study.time_blocks,
            slices=study.slices,
            show=study.show,
            is_sequential=study.method == "sequential",
            min_rows=study.bars.min_rows,
            can_be_sequential="method" not in study.given and not study.target_miss,
            has_declared_groups=bool(study.groups),
            has_baseline=bool(study.gate.baseline),
            has_rows_set_aside=bool(study.holdout.paths or study.fit.paths),
        )

    @classmethod
    def of_rows_set_aside(cls, study: Study, paths: list[str], labels: list[str]) -> Self:
        """Other files, read as the answers are, but with every row labelled."""
        spec = cls.of_answers(study).with_keys({"data.paths": paths, "data.labels": labels})
        spec = spec.with_keys({"data.unlabelled": "refuse"})
        return replace(spec, purpose=Purpose.SET_ASIDE, show=[], is_sequential=False, has_baseline=False)

    @classmethod
    def of_new_rows(cls, purpose: Purpose, keys: Mapping[str, Any], **others: Any) -> Self:
        """Rows that a policy meets, which may lack an answer or a label. `keys` are under `data` and `columns`."""
        sections = nest({**keys, "data.missing": "count", "data.unlabelled": "pending"}, get_defaults())
        if sections["data"]["blank_values"] is None:  # The certified rows had none, or they would have been refused.
            sections["data"]["blank_values"] = PLACEHOLDERS
        try:
            data, columns = Data.model_validate(sections["data"]), Columns.model_validate(sections["columns"])
        except ValidationError as error:
            key = error.errors()[0]["loc"][0]
            raise RefusalError("invalid_options", f"The policy's key {key} is damaged. Restore the file.") from None
        return cls(purpose, data, columns, **others)

    def with_keys(self, keys: Mapping[str, Any]) -> Self:
        """With other values for some keys under `data` and `columns`. They are not validated."""
        changes = nest(dict(keys))
        data = self.data.model_copy(update=changes.get("data"))
        return replace(self, data=data, columns=self.columns.model_copy(update=changes.get("columns")))

    @cached_property
    def key(self) -> str:
        return json.dumps([getattr(self, each.name) for each in fields(self)], default=repr)

    @cached_property
    def reader_options(self) -> ReaderOptions:
        return ReaderOptions(**{each.name: getattr(self.data, each.name) for each in fields(ReaderOptions)})

    @property
    def is_serving(self) -> bool:
        return self.purpose is Purpose.SERVE

    @property
    def labels_are_pending(self) -> bool:
        return self.data.unlabelled == "pending"

    @property
    def declares_independence(self) -> bool:
        return self.columns.cluster == ["none"]

    @property
    def where_columns(self) -> list[str]:
        return list(self.data.where or {})

    @property
    def selector_columns(self) -> list[str]:
        return [selector.column for selector in self.selectors or []]

    @property
    def other_columns(self) -> list[str]:
        """The columns that are named by keys outside `columns`."""
        names = [*(self.group_by or []), *self.selector_columns, *self.signals, self.loss, *self.composition_by]
        return [*names, *filter(None, [self.time_blocks]), *self.where_columns]

    def named(self, role: str) -> list[str] | None:
        """The columns named for a role. Empty if the role is not read, and None if it is found by its usual names."""
        value: str | list[str] | None = getattr(self.columns, role)
        if value is None:
            return None if self._looks_for(role) else []
        names = [value] if isinstance(value, str) else value
        return [] if names == ["none"] else names

    def names_any(self, roles: Iterable[str]) -> bool:
        return any(self.named(role) for role in roles)

    def _looks_for(self, role: str) -> bool:
        if role in _ONLY_WHEN_NAMED or self.purpose is Purpose.AUDIT:
            return False
        return not self.is_serving or role in (*_SERVED_ROLES, *(self.group_by or []), *self.where_columns)
