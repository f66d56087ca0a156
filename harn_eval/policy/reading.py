"""How a policy reads new rows: as the certified ones were read, but with no label."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from harn_eval.checks import date_order
from harn_eval.checks.profile import Profiles
from harn_eval.column_names import fold
from harn_eval.contracts.policy import PolicyFile
from harn_eval.formats.batch import FIELD, IS_EMPTY, Batch, Request
from harn_eval.refusal import RefusalError, quote_all
from harn_eval.rows.cells import CellReader
from harn_eval.rows.dates import PERIODS
from harn_eval.rows.parse import parse_rows
from harn_eval.rows.reading import REQUIRED_ROLES
from harn_eval.rows.roles import Roles, find_roles, list_probability_columns, wanted_columns
from harn_eval.rows.spec import UNIT_ROLES, Purpose, ReadSpec
from harn_eval.study.tags import flatten
from harn_eval.text import DEFAULT_GROUP, GROUP_ROLES, hash_texts

_OUTDATED = {
    "all_rows": "this run is grouped by `predicted`, but judged the likeliest label and not that answer",
    "model_output": "the policy's rows were read by an earlier release, which scored a model's output in another way",
}


@dataclass(frozen=True)
class ServedRows:
    roles: Roles
    # The parsed rows that data.where keeps. `kept` says which those are, and is None for all.
    rows: pl.DataFrame
    kept: pl.Series | None
    # The columns that can send a row to review, though they have no role.
    conditions: list[str]

    @property
    def deciding_columns(self) -> list[str]:
        """Every column that bore on the decisions."""
        roles = self.roles
        units = [name for names in roles.units.values() for name in names]
        others = [roles.columns.get(role) for role in ("predicted", "abstained", "count")]
        names = (
            *units,
            *roles.groups.values(),
            *self.conditions,
            *others,
            *roles.score_columns,
            *roles.signals.values(),
        )
        return list(dict.fromkeys(filter(None, names)))


class RowReader:
    """Reads rows for a policy. `keys` say how the new files are saved, and `time_blocks` asks for each row's block."""

    def __init__(
        self, policy: PolicyFile, keys: Mapping[str, Any] | None = None, time_blocks: str | None = None
    ) -> None:
        if policy.outdated_for == "all_rows":
            raise RefusalError(
                "outdated_policy", f"run: {_OUTDATED['all_rows']}. Certify again from the original rows."
            )
        self._policy, self._dates = policy, Profiles()
        self.reading = flatten(dict(policy.reading))
        self._required_roles: list[str] = self.reading.pop(REQUIRED_ROLES, [])
        if policy.fit and not policy.fit.needs_confidence:
            self.reading["columns.confidence"] = "none"
        sizing = {f"columns.{role}": names if role in UNIT_ROLES else names[0] for role, names in policy.sizing.items()}
        self.spec = ReadSpec.of_new_rows(
            Purpose.SERVE,
            sizing | self.reading | dict(keys or {}),
            group_by=policy.group_by,
            signals=policy.fit.signals if policy.fit else [],
            time_blocks=time_blocks,
            floats_as_stored=policy.floats_as_stored,
        )
        self._emptiness = [FIELD, IS_EMPTY] if policy.unjudged_fields else []
        # Where a blank names a group, rows that lack the column could be of any.
        self._required_groups = [
            name
            for name in ([] if policy.group_columns_optional else policy.group_by)
            if name in GROUP_ROLES
            and any(rule.key[name] != DEFAULT_GROUP for rule in policy.groups)
            and any(rule.key[name] == DEFAULT_GROUP and rule.accepts_any for rule in policy.groups)
        ]

    def request(self, also: Iterable[str] = (), *, all_columns: bool = False) -> Request:
        wanted = wanted_columns(self.spec).union(map(fold, [*also, *self._emptiness]))
        return Request(
            self.spec.reader_options,
            wanted,
            probability_columns=list_probability_columns(self.spec),
            all_columns=all_columns,
            usual_fields=tuple(self._policy.usual_fields),
        )

    def read(self, batch: Batch) -> ServedRows:
        if self._policy.outdated_for and batch.from_output:
            detail = f"{batch.locate(0)}: {_OUTDATED['model_output']}. Certify again from the logs."
            raise RefusalError("outdated_policy", detail)
        whole, frame = CellReader(batch, self.spec), pl.DataFrame()
        try:
            self._require_time_blocks(whole)
            cells = whole.filtered()
            conditions = [cells.finder.lookup(name, "data.where") for name in self.spec.where_columns]
            emptiness = [cells.finder.require(name, "the review of empty values") for name in self._emptiness]
            if len(cells):
                parsed = parse_rows(cells)
                date_order.observe(parsed, self._dates)
                roles, frame = parsed.roles, self._blank_unjudged(cells, parsed.frame, emptiness)
            else:
                roles = find_roles(cells.finder)
            self._require_deciding_columns(cells, roles)
        except RefusalError as error:
            raise batch.add_place(error) from None
        cells.raise_first_fault()
        return ServedRows(roles, frame, cells.kept, [*conditions, *emptiness])

    def check_dates(self) -> None:
        """Refuse dates whose order of day and month is unclear. Call it once all the rows are read."""
        if refusal := date_order.check(self._dates):
            raise refusal

    def _require_time_blocks(self, cells: CellReader) -> None:
        blocks, finder = self.spec.time_blocks, cells.finder
        if blocks and not (finder.has(blocks) or (blocks in PERIODS and finder.candidates("time"))):
            cause = f"time_blocks={blocks} finds no column among {quote_all(finder.names, 30)}"
            remedy = "Name one, or name the dates with columns.time. Without time_blocks, each file is a batch."
            raise RefusalError("unmapped_columns", f"{cause}. {remedy}")

    def _require_deciding_columns(self, cells: CellReader, roles: Roles) -> None:
        for role in self._required_roles:
            if role not in roles.columns:
                name = (self.spec.named(role) or [role])[0]
                cause = f"there is no column {name!r}, which kept certified rows with a score from being accepted"
                raise cells.finder.refusal(cause, "")
        for name in self._required_groups:
            if roles.groups[name] is None:
                raise cells.finder.refusal(
                    f"without {name!r}, these rows would pass for those in which it is blank", ""
                )

    def _blank_unjudged(self, cells: CellReader, frame: pl.DataFrame, emptiness: list[str]) -> pl.DataFrame:
        """An empty extracted value has no score, if the certificate did not count those of its field."""
        if not emptiness:
            return frame
        field, is_empty = emptiness
        is_listed = hash_texts(pl.lit(cells.text(field))).is_in(self._policy.unjudged_fields)
        is_unjudged = is_listed & cells.boolean(is_empty, remedy="Use true or false.").fill_null(True)
        return frame.with_columns(confidence=pl.when(is_unjudged).then(None).otherwise("confidence"))
