import re

import pytest

from harn_eval.render import canvas


@pytest.mark.parametrize(("tops", "numbered"), [([1, 1, 1, 1], 2), ([1, 1, 1, 1.02], 4)])
def test_only_panels_on_one_scale_share_their_numbers(tops, numbered):
    def draw(figure):
        for panel, top in zip(canvas.panels(figure, list("abcd"), "across", "up"), tops, strict=True):
            panel.set(xlim=(0, 8), xticks=[0, 7], ylim=(0, top))
            canvas.as_percent(panel.yaxis)

    picture = canvas.svg(draw)
    texts = re.findall(">([^<]+)</text>", picture)
    assert (texts.count("100%"), texts.count("7")) == (numbered, 2)
    # Each panel keeps its grid: two lines across, and five or six up.
    lines = re.findall(r'<path d="([^"]*)"[^>]*stroke: #eaeef2', picture)
    assert sum(line.count("L") for line in lines) >= 4 * (2 + 5)
