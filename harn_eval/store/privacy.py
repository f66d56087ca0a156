"""Takes out of a run's tallies what a reader of its folder must not learn.

This is done before the analysis and not on writing, so that the folder holds exactly what its report came from.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from harn_eval.certificate.evidence import Evidence
from harn_eval.certificate.fitting.split import split
from harn_eval.refusal import RefusalError
from harn_eval.report import RunInputs
from harn_eval.stats.counts import Array
from harn_eval.stats.numbering import find_distinct, hash_with_seed, renumber
from harn_eval.tally.cells import HASHED, NUMBER, SELECTOR, SLICE, WORD, Cells
from harn_eval.tally.model import Tally
from harn_eval.tally.sorting import sort_cells

# A value of a default slice keeps its name if it is in this many documents, and in this share of them.
_FEWEST_DOCUMENTS, _LEAST_SHARE = 5, 0.01
RARE = "(rare)"
# These come from the model's probabilities, and say nothing more about an item than its confidence does.
_MODEL_SCORES = ("confidence", "margin", "entropy")


def protect_private_data(inputs: RunInputs, stored_beside: Iterable[Tally] = ()) -> RunInputs:
    """`stored_beside` are the tallies of a sweep's other jobs, whose rows a confidence could match with these."""
    if inputs.study.slices is None:
        inputs = _change_tallies(inputs, _hide_rare_slices)
    # A unit that is in two inputs must be seen to be, or it would count twice.
    for place, tally in _name_tallies(inputs).items():
        if tally.origin.pseudonym_key and _count_inputs(tally) > 1:
            raise _unmatched_error(place)
    if set(HASHED) & set(inputs.tally.columns) and not _keeps_units(inputs):
        secret = _derive_secret(inputs.tally) or min(filter(None, map(_derive_secret, stored_beside)), default=None)
        if secret:
            inputs = _change_tallies(inputs, _Pseudonyms(secret, _find_split(inputs)).apply)
    for place, tally in _name_tallies(inputs).items():
        if tally.origin.pseudonym_key != inputs.tally.origin.pseudonym_key:
            raise _unmatched_error(place)
    return inputs


def _keeps_units(inputs: RunInputs) -> bool:
    origin = inputs.tally.origin
    if origin.pseudonym_key or (origin.keeps_hashes and _count_inputs(inputs.tally) == 1):
        return True
    # Labelling sheets must find their rows again, and the hashes fix the order in which the rows are labelled.
    return inputs.study.data.unlabelled == "pending"


def _count_inputs(tally: Tally) -> int:
    return sum(item.holds == "answers" for item in tally.origin.inputs)


def _name_tallies(inputs: RunInputs) -> dict[str, Tally]:
    tallies = {"data.paths": inputs.tally, "holdout.paths": inputs.holdout, "fit.paths": inputs.fitting}
    return {place: tally for place, tally in tallies.items() if tally}


def _unmatched_error(place: str) -> RefusalError:
    cause = "a stored tally has pseudonyms in place of its ids, so it cannot be matched with the other rows"
    return RefusalError("invalid_options", f"{place}: {cause}. Use the original rows in place of that tally.")


def _change_tallies(inputs: RunInputs, change: Callable[[Tally], Tally]) -> RunInputs:
    tally = change(inputs.tally)
    holdout = change(inputs.holdout) if inputs.holdout else None
    fitting = change(inputs.fitting) if inputs.fitting else None
    baseline = replace(inputs.baseline, tally=change(inputs.baseline.tally)) if inputs.baseline else None
    return replace(inputs, tally=tally, holdout=holdout, fitting=fitting, baseline=baseline)


def _join_column(tally: Tally, name: str) -> Array:
    return np.concatenate([group.cells.columns[name] for group in tally.groups])


def _replace_columns(tally: Tally, columns: dict[str, Array]) -> Tally:
    """Each new column holds the cells of all groups, one group after another."""
    groups, start = [], 0
    for group in tally.groups:
        end = start + len(group.cells)
        changed = {name: values[start:end] for name, values in columns.items()}
        groups.append(replace(group, cells=Cells.of(sort_cells(group.cells.columns | changed))))
        start = end
    return replace(tally, groups=groups)


def _hide_rare_slices(tally: Tally) -> Tally:
    """An extraction is sliced by its JSON keys, and a key that few documents have may be data, such as a name."""
    for column in tally.names.keys() & {SLICE + "field"}:
        names, codes = tally.names[column], _join_column(tally, column)
        is_common = _find_common_values(tally, codes, len(names))
        if is_common.all():
            continue
        renamed = names.clone().scatter(np.flatnonzero(~is_common), RARE)
        kept = renamed.unique().sort()
        new_codes = np.append(kept.search_sorted(renamed).cast(pl.Int64), -1).astype(codes.dtype)  # A blank stays -1.
        tally = replace(_replace_columns(tally, {column: new_codes[codes]}), names=tally.names | {column: kept})
        if tally.list_errors:
            tally = replace(
                tally, list_errors=partial(_hide_in_errors, tally.list_errors, column.removeprefix(SLICE), kept)
            )
    return tally


def _find_common_values(tally: Tally, codes: Array, count: int) -> Array:
    """For each value of a slice, whether enough documents have it. Where none is named, each row is a document."""
    is_filled = codes >= 0
    if "document" in tally.columns:
        document, total = renumber(_join_column(tally, "document"))
        pairs = find_distinct((document.astype(np.int64) * count + codes)[is_filled])
        documents = np.bincount(pairs % count, minlength=count)
    else:
        total = tally.rows
        documents = np.bincount(codes[is_filled], _join_column(tally, "rows")[is_filled], count)
    return documents >= max(_FEWEST_DOCUMENTS, _LEAST_SHARE * total)


def _hide_in_errors(list_errors: Callable[[], pl.DataFrame], column: str, kept: pl.Series) -> pl.DataFrame:
    errors = list_errors()
    if column not in errors:
        return errors
    is_rare = ~pl.col(column).is_in(kept.implode())
    return errors.with_columns(pl.when(is_rare).then(pl.lit(RARE)).otherwise(column).alias(column))


def _derive_secret(tally: Tally) -> bytes | None:
    """A digest of which unit has which private value, or None if the tally has no such values beside units.

    Only someone who has all the values can work it out. Scores, labels and groups are left out of it, so two runs on
    the same items with the same values get the same pseudonyms, and a gate can pair them.
    """
    roles = [role for role in HASHED if role in tally.columns]
    model_scores = (*_MODEL_SCORES, tally.origin.mapping.get("confidence"))
    private = [
        name
        for name in tally.columns
        if name == "loss" or (name.startswith((NUMBER, WORD, SELECTOR)) and name.partition(":")[2] not in model_scores)
    ]
    if not roles or not private:
        return None
    rows = pl.DataFrame({name: _join_column(tally, name) for name in (*roles, *private)})
    digest = hashlib.sha256()
    for column in rows.unique().sort(rows.columns):
        digest.update(np.ascontiguousarray(column.to_numpy()).data)
    return digest.digest()


@dataclass(frozen=True)
class _FitSplit:
    """The units that fit a score. Their pseudonyms must fall on the same side of the split as their hashes."""

    role: str
    fitting_units: Array
    share: float
    seed: int

    def is_fitting(self, units: Array) -> Array:
        return hash_with_seed(units, self.seed) < np.uint64(self.share * 2**64)


def _find_split(inputs: RunInputs) -> _FitSplit | None:
    study = inputs.study
    if not study.fit.signals or inputs.fitting:
        return None
    sides = split(Evidence(inputs.tally, study))
    if not sides.by:
        return None
    return _FitSplit(sides.by[0], _join_column(sides.fitting, sides.by[0]), study.fit.share, study.seed)


class _Pseudonyms:
    """Replaces a unit's hash, which anyone who knows its id can compute, by a random number drawn from a secret."""

    def __init__(self, secret: bytes, fit_split: _FitSplit | None) -> None:
        if fit_split:
            secret += repr((fit_split.role, fit_split.share, fit_split.seed)).encode()
        self._secret, self._split = secret, fit_split
        # For each role, the hashes so far. A pseudonym depends on its hash's place among them.
        self._seen = {role: np.empty(0, np.int64) for role in HASHED}

    def apply(self, tally: Tally) -> Tally:
        if tally.origin.pseudonym_key:
            return tally
        columns = {role: self._look_up(role, _join_column(tally, role)) for role in HASHED if role in tally.columns}
        key = hashlib.sha256(self._secret).hexdigest()[:16]
        return replace(_replace_columns(tally, columns), origin=replace(tally.origin, pseudonym_key=key))

    def _look_up(self, role: str, hashes: Array) -> Array:
        new = np.setdiff1d(find_distinct(hashes), self._seen[role], assume_unique=True)
        seen = self._seen[role] = np.append(self._seen[role], new)
        pseudonyms = self._draw(role, 0, len(seen))
        if self._split and role == self._split.role:
            should_fit = np.isin(seen, self._split.fitting_units)
            misplaced, attempt = np.arange(len(seen)), 0
            while len(misplaced):
                attempt += 1
                pseudonyms[misplaced] = self._draw(role, attempt, len(misplaced))
                misplaced = misplaced[self._split.is_fitting(pseudonyms[misplaced]) != should_fit[misplaced]]
        pseudonyms[seen < 0] = -1  # A blank stays blank.
        return np.array(pl.Series(hashes).replace_strict(seen, pseudonyms))

    def _draw(self, role: str, attempt: int, count: int) -> Array:
        stream = hashlib.shake_256(self._secret + f"{role} {attempt}".encode()).digest(8 * count)
        return np.asarray(np.frombuffer(stream, "<u8") >> 1, np.int64)
