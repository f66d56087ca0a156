"""A column named `correct` that holds the correct answer, and not whether the answer is correct."""

from dataclasses import dataclass

from harn_eval.checks.profile import Profile, Profiles
from harn_eval.column_names import fold
from harn_eval.refusal import Choice, RefusalError, as_overrides, quote
from harn_eval.rows.parse import ParsedRows
from harn_eval.rows.spec import ReadSpec
from harn_eval.text import canonicalise

_YES_AND_NO = ({"true", "false"}, {"t", "f"}, {"yes", "no"}, {"y", "n"}, {"1", "0"})


@dataclass(frozen=True)
class _VerdictAndAnswer:
    verdict: str
    answer: str


def observe(rows: ParsedRows, profiles: Profiles) -> None:
    cells, beside = rows.cells, rows.roles.labels_to_cross_check
    if beside.keys() == {"predicted"} and fold(verdict := rows.roles.columns["correct"]) == "correct":
        profile = profiles[_VerdictAndAnswer(verdict, beside["predicted"])]
        if _are_written_alike(profile):
            profile.add(cells, {"verdict": cells.raw(verdict), "answer": cells.raw(beside["predicted"])})


def _words(profile: Profile, column: str) -> set[str]:
    return set(canonicalise(profile.values(column)).drop_nulls().str.to_lowercase())


def _are_written_alike(profile: Profile) -> bool:
    words = _words(profile, "verdict") | _words(profile, "answer")
    return any(words <= pair for pair in _YES_AND_NO)


def check(profiles: Profiles, spec: ReadSpec) -> RefusalError | None:
    for columns, profile in profiles.of(_VerdictAndAnswer).items():
        if _are_written_alike(profile) and _words(profile, "verdict") and _words(profile, "answer"):
            name = quote(columns.verdict)
            choices = [
                Choice(f"{name} says whether the answer is right", {"columns.correct": columns.verdict}),
                Choice(f"{name} is the true label", {"columns.expected": columns.verdict}),
            ]
            cause = f"{name} has the same words as {quote(columns.answer)}, so it may hold the correct answer"
            remedy = " or ".join(as_overrides(choice.overrides) for choice in choices)
            return RefusalError("unmapped_columns", f"{cause}. Add {remedy}.", choices=choices)
    return None
