"""Groups of several key columns, as models on tasks. Only groups of one task can be compared with each other."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from harn_eval.contracts.report import Report
from harn_eval.limits import PANELS
from harn_eval.render.text import group_name
from harn_eval.render.views import GroupView


@dataclass(frozen=True)
class Tasks:
    # The key columns that name a task, if any do. The others name a model.
    columns: list[str]

    @classmethod
    def of(cls, report: Report, views: Sequence[GroupView]) -> "Tasks":
        """A task is all but who answered. Where that is not known, it is the column with the fewest values."""
        names = list(views[0].key) if views else []
        sizes = {name: size for name in names if (size := len({view.key[name] for view in views})) > 1}
        answering = report.study["compare_by"] or ["backend", report.mapping.get("backend")]
        others = [name for name in sizes if name not in answering]
        columns = others if len(others) < len(sizes) else sorted(others, key=sizes.__getitem__)[: len(sizes) > 1]
        tasks = cls(columns)
        is_few = all(sizes[name] <= PANELS for name in columns) and len(tasks.split(views)) <= PANELS
        return tasks if is_few else cls([])

    def task(self, view: GroupView) -> str:
        return group_name({name: view.key[name] for name in self.columns}) if self.columns else ""

    def model(self, view: GroupView) -> str:
        return group_name({name: value for name, value in view.key.items() if name not in self.columns})

    def split(self, views: Sequence[GroupView]) -> dict[str, list[GroupView]]:
        found = defaultdict(list)
        for view in views:
            found[self.task(view)].append(view)
        return dict(sorted(found.items()))

    def models(self, views: Sequence[GroupView]) -> list[str]:
        """Those that have the most coverage over all tasks first."""
        coverage = defaultdict[str, float](float)
        for view in views:
            coverage[self.model(view)] += view.coverage
        return sorted(coverage, key=lambda name: -coverage[name])
