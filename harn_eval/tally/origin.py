"""Where a tally came from. None of it enters a digest."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Input:
    path: str
    sha256: str
    rows: int
    holds: Literal["answers", "labels"] = "answers"
    # In bytes; 0 where it is not known.
    size: int = 0


@dataclass(frozen=True)
class Origin:
    inputs: list[Input] = field(default_factory=list)
    # The files that the tallies among the inputs were made from.
    inherited: list[Input] = field(default_factory=list)
    # The column of each role, for people to read, and the columns of each unit, for a policy.
    mapping: dict[str, str] = field(default_factory=dict)
    units: dict[str, list[str]] = field(default_factory=dict)
    # Set where the units are pseudonyms and not hashes. Two tallies' units match only if their keys are equal.
    pseudonym_key: str | None = None
    # Whether the tally was stored with hashes beside its private values. Run alone, it keeps them and so its results.
    keeps_hashes: bool = False
    clipped: int = 0
    # The key column, if any, that says who answered.
    backend_key: str | None = None
    # The config keys that decided which number of a row is its confidence.
    reading: dict[str, Any] = field(default_factory=dict)
    # The words for the outcomes of an event, where there are only two. A policy gives its decisions in them.
    outcomes: list[str] = field(default_factory=list)
    # The new rows that this release cannot score as these rows were scored. A policy refuses them.
    outdated_for: Literal["model_output", "all_rows"] | None = None
    # The columns that choose or group the rows, and that a new row cannot have because they give its label away.
    from_label: list[str] = field(default_factory=list)
    # The selectors and the slices that give it away.
    label_selectors: list[str] = field(default_factory=list)
    label_slices: list[str] = field(default_factory=list)
    # The rows that data.where left out.
    left_out: int = 0
    # The versions of the system that gave the answers, where the files state them.
    versions: list[str] = field(default_factory=list)
    # The worst and the best grade, where the rows are graded.
    credit_range: list[float] | None = None
    # Whether the rows are those of an audit sheet, and the codes of the labelling sheets that gave them labels.
    is_audit: bool = False
    pool_checks: list[str] = field(default_factory=list)
    # Extraction: hashes of the fields with an empty value that the truth lacks, and with one that it confirms.
    unjudged_fields: list[int] = field(default_factory=list)
    confirmed_fields: list[int] = field(default_factory=list)
    # Extraction: for each field that most documents have, the results that owed it and those that lack it.
    results_owing: dict[str, int] = field(default_factory=dict)
    results_lacking: dict[str, int] = field(default_factory=dict)

    @property
    def answer_files(self) -> list[Input]:
        """Every file whose answers the tally counts, directly or through another tally."""
        return [item for item in (*self.inputs, *self.inherited) if item.holds == "answers"]

    def __add__(self, later: "Origin") -> "Origin":
        return Origin(
            inputs=self.inputs + later.inputs,
            inherited=self.inherited + later.inherited,
            mapping=later.mapping | self.mapping,
            units=later.units | self.units,
            pseudonym_key=self.pseudonym_key or later.pseudonym_key,
            keeps_hashes=self.keeps_hashes or later.keeps_hashes,
            clipped=self.clipped + later.clipped,
            backend_key=self.backend_key or later.backend_key,
            reading=self.reading or later.reading,
            outcomes=sorted({*self.outcomes, *later.outcomes}),
            outdated_for=self.outdated_for or later.outdated_for,
            from_label=sorted({*self.from_label, *later.from_label}),
            label_selectors=sorted({*self.label_selectors, *later.label_selectors}),
            label_slices=sorted({*self.label_slices, *later.label_slices}),
            left_out=self.left_out + later.left_out,
            versions=sorted({*self.versions, *later.versions}),
            credit_range=self.credit_range or later.credit_range,
            is_audit=self.is_audit or later.is_audit,
            pool_checks=sorted({*self.pool_checks, *later.pool_checks}),
            unjudged_fields=sorted({*self.unjudged_fields, *later.unjudged_fields}),
            confirmed_fields=sorted({*self.confirmed_fields, *later.confirmed_fields}),
            results_owing=_add_counts(self.results_owing, later.results_owing),
            results_lacking=_add_counts(self.results_lacking, later.results_lacking),
        )


def _add_counts(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return {name: first.get(name, 0) + second.get(name, 0) for name in sorted(first | second)}
