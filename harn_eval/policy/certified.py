"""A certified run, as applying and monitoring see it: its policy, and how its rows were labelled and named."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

from harn_eval.column_names import usual_names
from harn_eval.contracts.policy import PolicyFile
from harn_eval.formats.batch import Batch
from harn_eval.policy.decide import Decider
from harn_eval.policy.reading import RowReader
from harn_eval.refusal import RefusalError
from harn_eval.rows.spec import LABEL_ROLES, Purpose, ReadSpec
from harn_eval.study.keys import Need, Study, Tag
from harn_eval.study.options import refuse_unused_keys
from harn_eval.study.tags import TAGS, flatten, keys_with, select_tagged

# The choices that need not be the run's: how the new files are written, and how their audits are drawn and batched.
_FREE_KEYS = (
    *keys_with(Tag.FILE_FORMAT),
    *keys_with(Tag.SPELLING),
    *(f"columns.{role}" for role in (*LABEL_ROLES, "id", "time")),
    *("time_blocks", "seed"),
)


def _list_file_names(paths: str | list[str] | None) -> list[str]:
    """The last part of each path. A run stores its paths from another folder than they were given from."""
    return [PurePath(path).name for path in ([paths] if isinstance(paths, str) else paths or [])]


@dataclass(frozen=True)
class CertifiedRun:
    # Its `sizing` names every cluster's columns, since an audit needs them even where a decision does not.
    policy: PolicyFile
    # The run's config by dotted key, and the column that it found for each role.
    config: dict[str, Any]
    mapping: dict[str, str]
    # The config of this call.
    study: Study
    # The run's report.json, parsed.
    report: dict[str, Any]

    @cached_property
    def _given(self) -> dict[str, Any]:
        values = flatten(self.study.model_dump(mode="json"))
        return {key: value for key, value in values.items() if key in self.study.given}

    def setting(self, key: str) -> Any:
        return self._given.get(key, self.config.get(key))

    def decider(self, *, in_blocks: bool = False) -> Decider:
        # The study file that certified the run may be given again, with all the keys that it had then.
        changed = {key: value for key, value in self._given.items() if not self._is_as_certified(key, value)}
        for key in changed:
            if Tag.CHOICE in TAGS[key] and key not in _FREE_KEYS:
                detail = f"{key}: the run was certified with another value, and its policy keeps to that."
                raise RefusalError("invalid_options", f"{detail} Remove the key, or certify again with it.")
        refuse_unused_keys(changed, {Need.EVALUATE: False})
        keys, time_blocks = select_tagged(self._given, Tag.FILE_FORMAT), self.study.time_blocks if in_blocks else None
        if time_blocks:
            keys |= {key: self.setting(key) for key in ("columns.time", "data.date_order")}
        return Decider(self.policy, self.study.budget, RowReader(self.policy, keys, time_blocks))

    def _is_as_certified(self, key: str, value: Any) -> bool:
        if Tag.PATH in TAGS[key]:
            return _list_file_names(value) == _list_file_names(self.config.get(key))
        return bool(value == self.config.get(key, value))

    def audit_spec(self, served: ReadSpec, label: str, answer: str | None) -> ReadSpec:
        """How to judge the rows that were `served` as the run judged its rows, given an audit's columns."""
        values = flatten({"data": dict(served.data), "columns": dict(served.columns)})
        keys = {key: values[key] for key in (*keys_with(Tag.SCORE), "columns.predicted")}
        keys |= {key: self.setting(key) for key in keys_with(Tag.SPELLING) if self.setting(key) is not None}
        if not (served.columns.probabilities or served.named("probability")):
            compares = self.label_role == "expected"
            keys["columns.predicted"] = (answer or self.mapping["predicted"]) if compares else "none"
        keys[f"columns.{self.label_role}"] = label
        others = {"group_by": [], "signals": served.signals, "credit_range": self.setting("credit_range") or [0, 1]}
        return ReadSpec.of_new_rows(Purpose.AUDIT, keys, **others)

    @cached_property
    def label_role(self) -> str:
        if "credit" in self.mapping or self.config.get("columns.credit") not in (None, "none"):
            return "credit"
        if "probabilities" in self.mapping or "probability" in self.mapping:
            return "expected" if "probabilities" in self.mapping else "outcome"
        by_verdict = "correct" in self.mapping or self.config.get("columns.correct") not in (None, "none")
        can_compare = "predicted" in self.mapping and self._given.get("columns.correct") in (None, "none")
        return "expected" if can_compare and (not by_verdict or self._given.get("columns.expected")) else "correct"

    def names(self, role: str) -> list[str]:
        """The names that a role's column can have, that of the study first."""
        named = self._given.get(f"columns.{role}") or self.mapping.get(role) or self.config.get(f"columns.{role}")
        if named in ("none", ["none"]):
            return []
        return [*([named] if isinstance(named, str) else named or []), *usual_names(role)]

    @property
    def naming_columns(self) -> list[str]:
        """The columns that may tell a person which row this is, what it answered, and when."""
        names = [name for role in ("id", "predicted", "time") for name in self.names(role)]
        return [*names, *(self.setting("columns.id") or []), *filter(None, [self.setting("time_blocks")])]

    def column(self, role: str, batch: Batch) -> str | None:
        return next(iter(batch.find_columns(self.names(role))), None)

    def id_columns(self, batch: Batch) -> list[str]:
        if len(several := self.setting("columns.id") or []) > 1:
            return found if len(found := batch.find_columns(several)) == len(several) else []
        return list(filter(None, [self.column("id", batch)]))

    @property
    def label_column(self) -> str:
        return next(iter(self.names(self.label_role)), self.label_role)
