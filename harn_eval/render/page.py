"""Markdown from the templates. Every value is escaped unless a filter has made it markup."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import (
    BaseLoader,
    ChoiceLoader,
    DictLoader,
    Environment,
    PackageLoader,
    StrictUndefined,
    TemplateSyntaxError,
)
from jinja2.bccache import Bucket, FileSystemBytecodeCache
from jinja2.sandbox import ImmutableSandboxedEnvironment
from markupsafe import Markup
from pydantic import BaseModel

from harn_eval import limits, rules
from harn_eval.contracts.report import Report
from harn_eval.contracts.sweep import Summary
from harn_eval.paths import as_local
from harn_eval.refusal import RefusalError
from harn_eval.render import text
from harn_eval.render.figures import figure_file, figure_groups
from harn_eval.render.gate import gate_view
from harn_eval.render.markup import escaped
from harn_eval.render.sections.answer import Answer
from harn_eval.render.sections.banners import Banners
from harn_eval.render.sections.calibration import Calibration, Review
from harn_eval.render.sections.caveats import Caveats
from harn_eval.render.sections.certificate import Certificate, Holdout
from harn_eval.render.sections.comparisons import Comparisons
from harn_eval.render.sections.cost import Costs
from harn_eval.render.sections.details import Details, Runs
from harn_eval.render.sections.errors import Errors
from harn_eval.render.sections.fit import Fitted
from harn_eval.render.sections.licence import Licence
from harn_eval.render.sections.risk import Risk, Stability
from harn_eval.render.sections.sweep import Sweep
from harn_eval.render.tables import GROUPS_FILE
from harn_eval.render.views import TABLE_ROWS, GroupView, best_first
from harn_eval.version import VERSION

_FILTERS = (
    text.about,
    text.amount,
    text.bound,
    text.commonest,
    text.confidence,
    text.exact_percent,
    text.fenced,
    text.group_name,
    text.in_html,
    text.interval,
    text.number,
    text.percent,
    text.plural,
    text.series,
    text.small,
    text.threshold,
)
_TEMPLATE_SUFFIXES = {".j2", ".jinja", ".jinja2"}
_OWN = "your template"


class _Sandbox(ImmutableSandboxedEnvironment):
    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        # A model's methods can read files and unpickle them, so a template gets its fields and properties.
        if isinstance(obj, BaseModel):
            is_ours = isinstance(vars(type(obj)).get(attr), property)
            return attr in type(obj).model_fields or is_ours
        return super().is_safe_attribute(obj, attr, value)


def _escaped(value: Any) -> Any:
    return value if isinstance(value, int | float) else escaped(value)


def _environment(kind: type[Environment], *loaders: BaseLoader) -> Environment:
    environment = kind(
        loader=ChoiceLoader([*loaders, PackageLoader("harn_eval.templates", ".")]),
        autoescape=True,
        finalize=_escaped,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters |= {function.__name__: function for function in _FILTERS} | {"n": text.count}
    environment.globals["rules"] = {name: value for name, value in vars(rules).items() if name.isupper()}
    return environment


class _CompiledTemplates(FileSystemBytecodeCache):
    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


@cache
def _packaged() -> Environment:
    environment = _environment(Environment)
    # Compiling the templates is a sixth of a short run. Where nothing can be cached, it is only slower.
    with suppress(OSError, RuntimeError):
        environment.bytecode_cache = _CompiledTemplates(pattern=f"harn-eval-{VERSION}-page-%s.cache")
    return environment


def _tidy(page: str) -> str:
    """One blank line between blocks, however many the templates' conditions left."""
    return "\n\n".join(block.strip("\n") for block in page.split("\n\n") if block.strip()) + "\n"


def rendered(template: str, context: Mapping[str, Any]) -> str:
    return _tidy(_packaged().get_template(template).render(context))


class Page:
    """Every section of one report."""

    def __init__(self, report: Report, groups: list[GroupView]) -> None:
        self.banners, self.answer = Banners(report, groups), Answer(report, groups)
        self.errors, self.costs = Errors(report, groups), Costs(report, groups)
        self.certificate, self.holdout = Certificate(report, groups), Holdout(report, groups)
        self.calibration, self.review = Calibration(report, groups), Review(report, groups)
        self.risk, self.stability = Risk(report, groups), Stability(report, groups)
        self.comparisons, self.licence = Comparisons(report, groups), Licence(report, groups)
        self.caveats, self.fitted = Caveats(report, groups), Fitted(report, groups)
        self.runs, self.details = Runs(report, groups), Details(report, groups)

    @property
    def findings(self) -> list[Markup]:
        """What the sections have for the first screen, the most pressing first."""
        sections = (self.errors, self.costs, self.answer, self.comparisons, self.stability)
        return [line for section in sections for line in section.findings()]


def _context(report: Report, command: str, figures: Mapping[str, str] | None) -> dict[str, Any]:
    groups = best_first(report)
    sections, drawn = Page(report, groups), figure_groups(report, groups)
    links = {name: figure_file(name) for name in drawn} if figures is None else figures
    return {
        "report": report,
        "study": report.study,
        "page": sections,
        "groups": groups,
        "gate": gate_view(report),
        "shown": groups[:TABLE_ROWS],
        "single": sections.answer.single,
        "axes": sections.answer.axes,
        "most_rows": TABLE_ROWS,
        "most_panels": limits.PANELS,
        "groups_file": GROUPS_FILE,
        "figures": {name: Markup(link) for name, link in links.items()},
        "figure_rules": {name: shown.rule for name, shown in drawn.items()},
        "command": command,
    }


def page(report: Report, command: str, figures: Mapping[str, str] | None = None) -> str:
    """The report's page. `figures` gives each figure's address, if not that in a run folder."""
    context, own = _context(report, command, figures), report.study["template"]
    if not own:
        return rendered("report.md.j2", context)
    try:
        return (
            _environment(_Sandbox, DictLoader({_OWN: _own_template(as_local(own))})).get_template(_OWN).render(context)
        )
    except Exception as error:  # A template can raise anything that an expression can.
        line = f", line {error.lineno}" if isinstance(error, TemplateSyntaxError) else ""
        detail = f"template: {own}{line}: {type(error).__name__}: {error}. Correct it, or remove the key."
        raise RefusalError("invalid_template", detail) from None


def _own_template(path: Path) -> str:
    # Files of /proc, such as the environment, have size 0.
    if not 0 < path.stat().st_size <= limits.STUDY_BYTES:
        raise ValueError("a template is a file of at most 1 MiB that is not empty")
    # Any text is a valid template, so without this a study could copy any file into its page.
    if not _TEMPLATE_SUFFIXES & set(path.resolve().suffixes):
        raise ValueError("a template's name ends in .j2 or .jinja")
    return path.read_text("utf-8-sig")


def gate_comment(report: Report) -> str:
    """The gate's section alone, for a pull request."""
    return rendered("sections/gate.md.j2", _context(report, "", {}) | {"is_comment": True})


def summary_page(summary: Summary, command: str, has_figure: bool) -> str:
    context = {"summary": summary, "command": command, "has_figure": has_figure, "sweep": Sweep(summary)}
    return rendered("summary.md.j2", context)
