"""How a policy reads new rows: through the boundary that the certified ones passed, but with no label."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from harn_eval.column_names import fold
from harn_eval.contracts.policy import PolicyFile
from harn_eval.formats.batch import FIELD, IS_EMPTY, Batch, Request
from harn_eval.refusal import RefusalError, listed
from harn_eval.rows.boundary import checked_rows
from harn_eval.rows.dates import OrderClues
from harn_eval.rows.finder import ROLES, UNIT_ROLES, ColumnFinder
from harn_eval.rows.reading import FIRST_RELEASE, reading_of_first_release
from harn_eval.rows.roles import PERIODS, Roles, reader_options, resolve, wanted_columns
from harn_eval.rows.where import checker_of
from harn_eval.study.keys import Study, Tag
from harn_eval.study.layers import study_from
from harn_eval.study.tags import TAGS, flattened
from harn_eval.text import DEFAULT_GROUP, GROUP_ROLES, hashes

# The columns of an audit sheet that are not the user's, with AUDIT_ID.
AUDIT_BUDGET, CLUSTER_ROWS = "audit_budget", "cluster_rows"
LENIENT = {"data.unlabelled": "pending", "data.missing": "count"}


@dataclass(frozen=True)
class Checked:
    roles: Roles
    # As the boundary gives them, for the rows that data.where keeps. `kept` says which, and is None for all.
    rows: pl.DataFrame
    kept: pl.Series | None
    # The columns that can send a row to review, though they have no role.
    conditions: list[str]


class RowReader:
    """`options` are config keys that say how the new files are saved, or that ask for their time blocks."""

    def __init__(self, policy: PolicyFile, options: Mapping[str, Any] | None = None) -> None:
        reading = dict(policy.reading)
        if policy.is_first_release:
            reading = reading_of_first_release(reading, policy.group_by) | {FIRST_RELEASE: True}
        self._is_first_release = reading.pop(FIRST_RELEASE, False)
        self.reading, self.dates, self._sizing = flattened(reading), OrderClues(), policy.sizing
        named = [*policy.group_by, *(self.reading.get("data.where") or {}), "time"]
        unused = {
            f"columns.{role}": "none"
            for role in ROLES
            if Tag.SERVING not in TAGS[f"columns.{role}"] and role not in named
        }
        sizing = {f"columns.{role}": names if role in UNIT_ROLES else names[0] for role, names in policy.sizing.items()}
        self._options = unused | sizing | self.reading | LENIENT | {"group_by": policy.group_by, **(options or {})}
        if policy.fit:
            self._options["fit.signals"] = policy.fit.signals
            if not policy.fit.needs_confidence:
                self._options["columns.confidence"] = self.reading["columns.confidence"] = "none"
        self._unjudged_fields = policy.unjudged_fields
        self._emptiness = [FIELD, IS_EMPTY] if policy.unjudged_fields else []
        # Where a blank names a group of its own, rows that lack the column could be of any.
        self._required = [
            name
            for name in policy.group_by
            if name in GROUP_ROLES
            and not policy.is_first_release
            and any(rule.key[name] != DEFAULT_GROUP for rule in policy.groups)
            and any(rule.key[name] == DEFAULT_GROUP and rule.accepts_any for rule in policy.groups)
        ]
        self._studies: dict[tuple[str, ...], Study] = {}
        self.study = study_from(self._options)

    def request(self, also: Iterable[str] = (), *, whole: bool = False) -> Request:
        also = [*also, *self._emptiness]
        return Request(reader_options(self.study), wanted_columns(self.study) | set(map(fold, also)), whole=whole)

    def _study_for(self, batch: Batch) -> Study:
        """The study, less what new rows may lack and these do."""
        if (columns := tuple(batch.frame.columns)) in self._studies:
            return self._studies[columns]
        finder, changes = ColumnFinder(self.study, batch), dict[str, Any]()
        blocks = self.study.time_blocks
        if blocks and not (finder.present([blocks]) or (blocks in PERIODS and finder.possible("time"))):
            cause = f"time_blocks={blocks} finds no column among {listed(finder.all, 30)}"
            remedy = "Name one, or name the dates with columns.time. Without time_blocks, each file is a batch."
            raise RefusalError("unmapped_columns", f"{batch.locate(0)}: {cause}. {remedy}")
        for role, names in self._sizing.items():
            if len(finder.present(names)) < len(names) and role not in (self.study.group_by or []):
                changes[f"columns.{role}"] = "none"
        self._studies[columns] = study_from(self._options | changes)
        return self._studies[columns]

    def checked(self, batch: Batch) -> Checked:
        if self._is_first_release and batch.from_output:
            cause = "the policy's rows were read by harn-eval 0.1.0, which scored a model's output in another way"
            raise RefusalError("outdated_policy", f"{batch.locate(0)}: {cause}. Certify again from the logs.")
        study = self._study_for(batch)
        check, finder, where = checker_of(batch, study), ColumnFinder(study, batch), study.data.where or {}
        check.dates = self.dates
        try:
            roles = resolve(finder)
            if "count" in self._sizing and (count := finder.role("count")):
                roles = replace(roles, single=roles.single | {"count": count[0]})
            for name in (name for name in self._required if roles.keys[name] is None):
                raise finder.refusal(f"without {name!r}, these rows would pass for those in which it is blank", "")
            emptiness = [finder.require(name, "the review of empty values") for name in self._emptiness]
            rows = checked_rows(check, roles, study) if len(check.batch.frame) else pl.DataFrame()
            if emptiness and len(rows):
                is_listed = hashes(pl.lit(check.text(emptiness[0]))).is_in(self._unjudged_fields)
                is_unjudged = is_listed & check.boolean(emptiness[1], True, "Use true or false.").fill_null(True)
                rows = rows.with_columns(confidence=pl.when(is_unjudged).then(None).otherwise("confidence"))
        except RefusalError as error:
            raise batch.placed(error) from None
        check.raise_first()
        return Checked(roles, rows, check.kept, [*(finder.column(name, "data.where") for name in where), *emptiness])


def score_columns(roles: Roles) -> list[str]:
    """The columns that a row's score is made from."""
    options: Sequence[str] = [roles.options] if isinstance(roles.options, str) else list(roles.options.values())
    return [*options, *(roles.single[role] for role in ("probability", "confidence") if role in roles.single)]


def deciding_columns(checked: Checked) -> list[str]:
    """Every column that bore on the decisions."""
    roles = checked.roles
    units = (name for names in roles.units.values() for name in names)
    others = (roles.single.get(role) for role in ("predicted", "abstained", "count"))
    scoring = (*score_columns(roles), *roles.signals.values())
    names = (*units, *roles.keys.values(), *checked.conditions, *others, *scoring)
    return list(dict.fromkeys(filter(None, names)))
