"""The page of many releases. The sentences are in templates/index.md.j2."""

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from harn_eval.contracts.base import identity
from harn_eval.contracts.releases import Release, ReleaseGroup
from harn_eval.limits import PANELS
from harn_eval.render.html import html_page
from harn_eval.render.page import render

# MkDocs refuses an index.html beside an index.md.
PAGE, HTML_PAGE, CHART = "index.md", "releases.html", "figures/releases.svg"


@dataclass(frozen=True)
class Index:
    title: str | None
    releases: list[Release]
    # The names of the folders that hold no finished run.
    skipped: list[str]
    folder: Path

    def link(self, release: Release) -> Markup:
        return Markup(quote(Path(os.path.relpath(release.folder, self.folder), "report.md").as_posix()))

    @cached_property
    def series(self) -> list[list[tuple[Release, ReleaseGroup]]]:
        """Each group over the releases that have it. Those of the last release come first, the best first."""
        found = defaultdict(list)
        for release in reversed(self.releases):
            for group in sorted(release.groups, key=lambda group: -group.coverage):
                found[identity(group.key)].append((release, group))
        return [rows[::-1] for rows in found.values()]

    @cached_property
    def changes(self) -> dict[str, list[str]]:
        """For each release that is not comparable with the one before it, the settings that differ."""
        differences = {
            later.name: [name for name, value in later.settings.items() if value != earlier.settings[name]]
            for earlier, later in pairwise(self.releases)
        }
        return {name: settings for name, settings in differences.items() if settings}


def index_files(index: Index, *, with_chart: bool) -> dict[str, str]:
    figures = {}
    if with_chart and index.series:
        from harn_eval.render import canvas, plots

        names = [release.name for release in index.releases]
        figures[CHART] = canvas.svg(partial(plots.releases, names, index.series[:PANELS], index.changes))
    markdown = render("index.md.j2", {"index": index, "chart": CHART if figures else None})
    without_html = {index.link(release) for release in index.releases if not release.has_html}
    html = html_page(markdown, index.title or "Releases", figures, without_html)
    return {PAGE: markdown, HTML_PAGE: html, **figures}
