"""Tries each choice that a refusal offers, so that every command in the message works as it stands."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice

from harn_eval.column_names import fold
from harn_eval.formats.batch import Batch, Request
from harn_eval.refusal import Choice, RefusalError, as_overrides
from harn_eval.rows.dates import MonthFirstError
from harn_eval.scan.feed import StudyFeed, request_of
from harn_eval.study.keys import Study
from harn_eval.study.layers import study_from
from harn_eval.study.tags import flattened

BatchSource = Callable[[Request], Iterable[Batch]]
_FIRST_ROWS = 100_000
_MOST_CHOICES = 8
_MOST_COLUMNS = 200
# After this much work the remaining choices are offered untried.
_CPU_SECONDS = 10


def lacks_a_column(refusal: RefusalError) -> bool:
    return refusal.reason in ("missing_label", "invalid_confidence") and not refusal.rows


def _seeing_every_column(refusal: RefusalError, study: Study, source: BatchSource, place: str) -> RefusalError:
    """Most readers skip the columns that have no role. Advice needs their values, to be the same in every format."""

    def widened(request: Request) -> Iterable[Batch]:
        unread = [name for batch in islice(source(request), 1) for name in batch.unread_columns[:_MOST_COLUMNS]]
        return islice(source(replace(request, wanted=request.wanted.union(map(fold, unread)))), 1) if unread else ()

    again = _attempt(study, Choice("", {}), widened, place)
    return again if again and again.reason == refusal.reason and lacks_a_column(again) else refusal


def with_working_choices(refusal: RefusalError, study: Study, source: BatchSource, place: str) -> RefusalError:
    """Each choice gains the answers to the questions that would follow it. One that cannot work is left out."""
    if lacks_a_column(refusal):
        refusal = _seeing_every_column(refusal, study, source, place)
    if not refusal.choices:
        return refusal
    deadline = time.process_time() + _CPU_SECONDS
    obstacles: list[str] = []

    def completed(choice: Choice, *, is_likeliest: bool) -> list[Choice]:
        following = _attempt(study, choice, source, place) if time.process_time() < deadline else None
        if following is None:
            return [choice]
        # A later data.where builds on this one, as where several tasks must be left out.
        settled = choice.overrides.keys() - {"data.where"}
        answers = [each for each in following.choices if not each.overrides.keys() & settled]
        if is_likeliest and not answers:
            typed = as_overrides(choice.overrides)
            obstacles.append(f" If {choice.meaning} ({typed}), there is more to mend: {following.detail}")
        found: list[Choice] = []
        for answer in answers:
            if is_likeliest or not found:
                both = Choice(f"{choice.meaning}, and {answer.meaning}", choice.overrides | answer.overrides)
                found += completed(both, is_likeliest=is_likeliest and answer is answers[0])
        return found

    ways = [completed(choice, is_likeliest=not index) for index, choice in enumerate(refusal.choices[:_MOST_CHOICES])]
    ways[0] = ways[0][: _MOST_CHOICES - sum(map(len, ways[1:]))]
    choices = [choice for way in ways for choice in way]
    return RefusalError(refusal.reason, refusal.detail + "".join(obstacles), refusal.rows, choices)


def _attempt(study: Study, choice: Choice, source: BatchSource, place: str) -> RefusalError | None:
    """The refusal that the first rows meet under this choice, if any."""
    try:
        (feed,) = StudyFeed.of_each([study_from(flattened(study.model_dump()) | choice.overrides)])
        if feed.refusal:
            return feed.refusal
        for batch in source(request_of([feed])):
            if feed.intake.rows >= _FIRST_ROWS:
                # The rows still to come may settle what these leave in doubt, so only a question is passed on.
                return _question(feed)
            if len(batch.frame):
                feed.add(batch)
        result = feed.finish([], place)
    except RefusalError as error:
        result = error
    return result if isinstance(result, RefusalError) and not isinstance(result, MonthFirstError) else None


def _question(feed: StudyFeed) -> RefusalError | None:
    feed.attempt(feed.intake.check_rows)
    return feed.refusal if feed.refusal and feed.refusal.choices else None
