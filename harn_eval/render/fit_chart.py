"""The figure that sets a fitted score's reliability beside that of the raw one."""

from matplotlib.figure import Figure

from harn_eval.contracts.base import by_key, identity
from harn_eval.contracts.report import Report
from harn_eval.render.canvas import GREY, as_probabilities, legend, line_style, panels
from harn_eval.render.views import GroupView


def fit(views: list[GroupView], report: Report, figure: Figure) -> None:
    groups = by_key(report.fit.groups if report.fit else [])
    for view, panel in zip(views, panels(figure, [v.name for v in views], "Mean score", "Accuracy"), strict=True):
        group = groups[identity(view.key)]
        panel.plot([0, 1], [0, 1], color=GREY, linewidth=1, linestyle=":", gid="calibrated")
        for index, (name, quality) in enumerate((("fitted score", group.fitted), ("raw confidence", group.raw))):
            if not quality:
                continue
            points, style = quality.reliability, line_style(index)
            across, up = [point.mean_score for point in points], [point.accuracy for point in points]
            areas = [6 + 300 * point.rows / group.certifying_rows for point in points]
            panel.plot(across, up, gid=name, **style)
            panel.scatter(across, up, areas, color=style["color"], alpha=0.6, linewidths=0, clip_on=False)
        as_probabilities(panel, 1.08)
    legend(figure)
