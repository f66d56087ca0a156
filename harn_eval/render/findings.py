"""Chooses what the page of a run says, and of which groups. The sentences are in templates/."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from harn_eval.contracts.accounting import Slice, SlicedGroup
from harn_eval.contracts.base import Identity, by_key, identity
from harn_eval.contracts.calibration import Contrast, Spread
from harn_eval.contracts.fit import FitGroup, Quality, SignalUse
from harn_eval.contracts.report import Report, UsualField
from harn_eval.contracts.risk_coverage import Arm, Comparison, CurveGroup, Sensitivity
from harn_eval.contracts.selective_risk import HoldoutGroup
from harn_eval.limits import PANELS
from harn_eval.render.tasks import Tasks
from harn_eval.render.text import group_name
from harn_eval.render.views import TABLE_ROWS, GroupView, best_first
from harn_eval.study.options import get_defaults

_GRID_COLUMNS = 8
# Under this coverage, a better score is worth a try.
_LITTLE_COVERAGE = 0.25
# Half of the last place of a difference that is printed.
_SAME = 0.00005


class GroupSlice(NamedTuple):
    view: GroupView
    sliced: SlicedGroup
    counts: Slice

    @property
    def value(self) -> str:
        return self.counts.value or "(blank)"

    @property
    def rate(self) -> float:
        return self.counts.error or 0.0


class TaskGrid(NamedTuple):
    tasks: Tasks
    task_names: list[str]
    # For each model, its group in each task.
    models: dict[str, dict[str, GroupView]]


def _group_by_value(slices: list[GroupSlice]) -> list[list[GroupSlice]]:
    same = defaultdict(list)
    for each in slices:
        same[each.sliced.column, each.value].append(each)
    return list(same.values())


def _order_by_aurc(pair: Comparison) -> tuple[Arm, Arm] | None:
    """The better and the worse, where the interval decides."""
    better = next((each.better for each in pair.differences if each.metric == "aurc"), None)
    if not better:
        return None
    return (pair.first, pair.second) if better == "first" else (pair.second, pair.first)


@dataclass(frozen=True)
class Findings:
    report: Report

    @cached_property
    def groups(self) -> list[GroupView]:
        return best_first(self.report)

    @cached_property
    def _views(self) -> dict[Identity, GroupView]:
        return by_key(self.groups)

    def view_of(self, key: dict[str, str]) -> GroupView:
        return self._views[identity(key)]

    @property
    def single(self) -> GroupView | None:
        return self.groups[0] if len(self.groups) == 1 else None

    @cached_property
    def filled(self) -> list[GroupView]:
        return [view for view in self.groups if view.accounting.rows]

    @cached_property
    def certified(self) -> list[GroupView]:
        return [view for view in self.groups if view.accepts_any]

    @cached_property
    def reviewed(self) -> list[GroupView]:
        return [view for view in self.filled if not view.accepts_any]

    @cached_property
    def scored(self) -> list[GroupView]:
        return [view for view in self.groups if view.scored]

    @cached_property
    def clustered(self) -> GroupView | None:
        return next((view for view in self.groups if view.certificate and view.certificate.cluster_by), None)

    @cached_property
    def headline(self) -> str:
        """The case of the page's heading. Groups can be rivals on the same items, so none adds up their rows."""
        report = self.report
        if not report.selective_risk:
            return "best_selector" if self.single and self.better_selectors else "no_probability"
        if report.gate and report.gate.outcome != "pass":
            return f"gate_{report.gate.outcome}"
        if self.certified:
            if self.single:
                return "two_cuts" if self.single.clearing else "accept"
            return "one_group" if len(self.certified) == 1 else "several_groups"
        if any(check.refuted for check in self.holdout_checks):
            return "refuted"
        if report.labelling and not report.labelling.done:
            return "label_more"
        if self.contrast and self.contrast.differs == "ranking":
            return "contrast"
        if report.study["target_miss"]:
            return "review"
        return self.shared_reason if self.shared_reason in ("too_few", "too_close", "cannot_rank") else "review"

    @cached_property
    def shared_reason(self) -> str | None:
        """Why no threshold is certified, where that is the same for all groups that lack one."""
        reasons = {view.reason for view in self.reviewed}
        return reasons.pop() if len(reasons) == 1 else None

    @cached_property
    def shared_queue(self) -> bool:
        return len({view.queue for view in self.filled}) == 1

    @cached_property
    def targets_differ(self) -> bool:
        return not self.single and any(rule.target_error for rule in self.report.served)

    @cached_property
    def max_weight(self) -> float | None:
        """Set only where the rows have sampling weights."""
        return max((v.certificate.max_weight or 0 for v in self.groups if v.certificate), default=0) or None

    @property
    def is_weighted(self) -> bool:
        return "weight" in self.report.mapping

    @cached_property
    def with_events(self) -> list[GroupView]:
        """Those of two classes, the ones whose policy lets most events through first."""
        views = [(view, view.events) for view in self.filled if view.events and view.events.answers]
        views.sort(key=lambda pair: (not pair[1].needs_target_miss, -(pair[1].miss_rate or 0)))
        return [view for view, _ in views]

    @property
    def needs_target_miss(self) -> bool:
        return any(view.events and view.events.needs_target_miss for view in self.groups)

    @property
    def is_joint(self) -> bool:
        """Whether the thresholds are a sweep's, and so stricter than what the job's own figures suggest."""
        return bool(self.report.sweep and self.report.sweep.families > 1)

    @cached_property
    def grid(self) -> TaskGrid | None:
        """Models by tasks, where a list of the groups would be long."""
        if self.report.study["target_miss"]:
            return None
        tasks = Tasks.of(self.report, self.filled)
        names = list(tasks.split(self.filled))
        if len(self.filled) <= PANELS or not self.certified or not 1 < len(names) <= _GRID_COLUMNS:
            return None
        models: dict[str, dict[str, GroupView]] = {model: {} for model in tasks.models(self.filled)}
        for view in self.filled:
            models[tasks.model(view)][tasks.task(view)] = view
        return TaskGrid(tasks, names, models)

    @cached_property
    def contrast(self) -> Contrast | None:
        """The sharpest. With one key column or a grid, the table of groups already shows it."""
        found = self.report.calibration.contrasts if self.report.calibration else []
        return next((contrast for contrast in found if contrast.held and not self.grid), None)

    def list_arms(self, contrast: Contrast) -> list[GroupView]:
        return [self.view_of(key) for key in contrast.arms]

    @property
    def could_fit(self) -> bool:
        """Whether a fitted score is worth a try."""
        weak = any(view.bias or (view.coverage < _LITTLE_COVERAGE and not view.too_few) for view in self.scored)
        return weak and not (self.report.fit or self.report.study["target_miss"])

    @cached_property
    def flags(self) -> set[str]:
        return {flag for view in self.scored if view.calibration for flag in view.calibration.flags}

    @property
    def has_review_target(self) -> bool:
        """A target that the user did not set must not look like a second instruction."""
        return bool(self.report.study["review"]["target_accuracy"] != get_defaults()["review"]["target_accuracy"])

    @property
    def fit_scores(self) -> list[tuple[FitGroup, str, Quality]]:
        groups = self.report.fit.groups[:TABLE_ROWS] if self.report.fit else []
        scores = [(group, name, getattr(group, name)) for group in groups for name in ("fitted", "raw")]
        return [(group, name, quality) for group, name, quality in scores if quality]

    @property
    def fit_signals(self) -> list[tuple[FitGroup, SignalUse]]:
        groups = self.report.fit.groups[:TABLE_ROWS] if self.report.fit else []
        return [(group, signal) for group in groups for signal in group.signals]

    @cached_property
    def spreads(self) -> list[tuple[GroupView, str, Spread]]:
        views = [view for view in self.groups[:TABLE_ROWS] if view.calibration]
        found = [(view, name, getattr(view.calibration, name)) for view in views for name in ("cost_usd", "latency_ms")]
        return [(view, name, spread) for view, name, spread in found if spread.rows]

    def count_excluded(self, views: list[GroupView]) -> Counter[str]:
        """The runs that gave no rows, by cause."""
        return sum((Counter(dict(view.accounting.excluded)) for view in views), Counter[str]())

    @cached_property
    def holdout_checks(self) -> list[HoldoutGroup]:
        """Of the main target, the lower cut and each budget."""
        holdout = self.report.holdout
        lists = [holdout.groups, holdout.misses, *holdout.budgets.values()] if holdout else []
        return [check for checks in lists for check in checks if check.threshold is not None]

    @property
    def missing_fields(self) -> list[UsualField]:
        """The usual fields that at least a tenth of the results lack, the worst first."""
        missing = [field for field in self.report.usual_fields if field.lacking >= field.results / 10]
        return sorted(missing, key=lambda field: -field.lacking / field.results)

    @property
    def guessed_columns(self) -> dict[str, str]:
        named = self.report.study["columns"]
        mapping = self.report.mapping.items()
        return {role: column for role, column in mapping if not named.get(role) and column not in named.values()}

    @property
    def has_labels_by_position(self) -> bool:
        """Whether a file of labels was joined with no id. A labelling sheet names its rows, and so does not count."""
        has_file = any(item.holds == "labels" for item in self.report.inputs)
        return has_file and "id" not in self.report.mapping and not self.report.labelling

    @cached_property
    def slices(self) -> list[GroupSlice]:
        """Those that are not the whole of their group. The worst of those above the target come first."""
        split = [(view, sliced) for view in self.groups for sliced in view.slices if sliced.value_count > 1]
        found = [GroupSlice(view, sliced, counts) for view, sliced in split for counts in sliced.values]
        return sorted(found, key=lambda each: -each.rate if each.counts.above_target else 0)

    @cached_property
    def above_target(self) -> list[list[GroupSlice]]:
        """For each value that misses the target, its slice in each group where it does."""
        return _group_by_value([each for each in self.slices if each.counts.above_target])

    @property
    def hotspots(self) -> list[list[GroupSlice]]:
        hot = [each for each in self.slices if each.counts.value == each.sliced.hotspot]
        return sorted(_group_by_value(hot), key=len, reverse=True)[:2]

    @cached_property
    def curves(self) -> list[CurveGroup]:
        return [curve for view in self.groups for curve in view.curves]

    @cached_property
    def pairs(self) -> list[Comparison]:
        """A score that gives the label away would win, and no new row has it."""
        every = self.report.risk_coverage.comparisons if self.report.risk_coverage else []
        unusable = set(self.report.label_selectors)
        return [pair for pair in every if not {pair.first.selector, pair.second.selector} & unusable]

    @cached_property
    def equal_selectors(self) -> dict[str, list[str]]:
        """On a page of one group: for a selector, the later ones that order the answers just as it does."""
        same: dict[str, list[str]] = defaultdict(list)
        for pair in self.pairs if self.single else []:
            interval = pair.differences[0].interval
            is_listed = any(pair.first.selector in others for others in same.values())
            if interval and max(map(abs, interval)) <= _SAME and not is_listed:
                same[pair.first.selector].append(pair.second.selector)
        return dict(same)

    @cached_property
    def better_selectors(self) -> list[tuple[Arm, Arm]]:
        repeats = {name for names in self.equal_selectors.values() for name in names}
        pairs = [p for p in self.pairs if not p.axis and not {p.first.selector, p.second.selector} & repeats]
        return [ordered for ordered in map(_order_by_aurc, pairs) if ordered]

    def count_wins(self, pairs: list[Comparison]) -> Counter[str]:
        decided = [(pair, ordered[0]) for pair in pairs if (ordered := _order_by_aurc(pair))]
        return Counter(group_name(winner.key) if pair.axis else winner.selector for pair, winner in decided)

    @cached_property
    def sensitivities(self) -> list[tuple[CurveGroup, Sensitivity]]:
        return [(curve, found) for curve in self.curves for found in curve.sensitivity]

    @property
    def advantages(self) -> list[CurveGroup]:
        """The usable scores that beat random order, and were tested without each time block."""
        usable = [curve for curve in self.curves if curve.selector not in self.report.label_selectors]
        tested = [(curve, curve.sensitivity[0]) for curve in usable if curve.sensitivity]
        return [curve for curve, found in tested if found.advantage > 0 and not found.within_noise]
