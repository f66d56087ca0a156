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
from harn_eval.refusal import RefusalError, as_overrides
from harn_eval.render import markup, sweep, text
from harn_eval.render.figures import figure_file, figure_groups
from harn_eval.render.findings import Findings
from harn_eval.render.gate import gate_view
from harn_eval.render.tables import GROUPS_FILE
from harn_eval.render.views import TABLE_ROWS
from harn_eval.version import VERSION

_FILTERS = (
    as_overrides,
    markup.code,
    markup.fenced,
    markup.paragraphs,
    markup.series,
    text.about,
    text.amount,
    text.bound,
    text.complement,
    text.confidence,
    text.exact_percent,
    text.group_name,
    text.interval,
    text.money,
    text.number,
    text.of,
    text.percent,
    text.percents,
    text.plural,
    text.small,
    text.threshold,
)
_GLOBALS = {
    "table": markup.table,
    "listed": markup.listed,
    "most_rows": TABLE_ROWS,
    "most_panels": limits.PANELS,
    "rules": {name: value for name, value in vars(rules).items() if name.isupper()},
}
_TEMPLATE_SUFFIXES = {".j2", ".jinja", ".jinja2"}
_CUSTOM = "your template"


class _Sandbox(ImmutableSandboxedEnvironment):
    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        # A model's methods can read files and unpickle them, so a template gets its fields and properties.
        if isinstance(obj, BaseModel):
            is_ours = isinstance(vars(type(obj)).get(attr), property)
            return attr in type(obj).model_fields or is_ours
        return super().is_safe_attribute(obj, attr, value)


def _escape(value: Any) -> Any:
    return value if isinstance(value, int | float) else markup.escape(value)


def _environment(kind: type[Environment], *loaders: BaseLoader) -> Environment:
    environment = kind(
        loader=ChoiceLoader([*loaders, PackageLoader("harn_eval.templates", ".")]),
        autoescape=True,
        finalize=_escape,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters |= {function.__name__: function for function in _FILTERS} | {"n": text.count}
    environment.globals |= _GLOBALS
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
    """Whole lines, and one blank line between blocks, however many the templates' conditions left."""
    return "\n\n".join(markup.unwrap(block).strip() for block in page.split("\n\n") if block.strip()) + "\n"


def render(template: str, context: Mapping[str, Any]) -> str:
    return _tidy(_packaged().get_template(template).render(context))


def render_lines(template: str, context: Mapping[str, Any]) -> list[str]:
    """Plain text for the terminal, in which a bullet becomes an indented line."""
    lines = filter(None, render(template, context).split("\n"))
    return [markup.strip_markdown(f"  {line[2:]}" if line.startswith("- ") else line) for line in lines]


def build_context(report: Report) -> dict[str, Any]:
    findings = Findings(report)
    return {
        "report": report,
        "study": report.study,
        "page": findings,
        "groups": findings.groups,
        "shown": findings.groups[:TABLE_ROWS],
        "single": findings.single,
        "axes": " / ".join(findings.groups[0].key) or "Group",
        "graded": bool(report.selective_risk and report.selective_risk.graded),
        "gate": gate_view(report),
        "groups_file": GROUPS_FILE,
    }


def page(report: Report, command: str, figures: Mapping[str, str] | None = None) -> str:
    """The report's page. `figures` gives each figure's address, if not that in a run folder."""
    context, custom = build_context(report), report.study["template"]
    drawn = figure_groups(report, context["groups"])
    links = {name: figure_file(name) for name in drawn} if figures is None else figures
    context |= {"figures": {name: Markup(link) for name, link in links.items()}, "drawn": drawn, "command": command}
    if not custom:
        return render("report.md.j2", context)
    try:
        loader = DictLoader({_CUSTOM: _read_template(as_local(custom))})
        return _environment(_Sandbox, loader).get_template(_CUSTOM).render(context)
    except Exception as error:  # A template can raise anything that an expression can.
        line = f", line {error.lineno}" if isinstance(error, TemplateSyntaxError) else ""
        detail = f"template: {custom}{line}: {type(error).__name__}: {error}. Correct it, or remove the key."
        raise RefusalError("invalid_template", detail) from None


def _read_template(path: Path) -> str:
    # Files of /proc, such as the environment, have size 0.
    if not 0 < path.stat().st_size <= limits.STUDY_BYTES:
        raise ValueError("a template is a file of at most 1 MiB that is not empty")
    # Any text is a valid template, so without this a study could copy any file into its page.
    if not _TEMPLATE_SUFFIXES & set(path.resolve().suffixes):
        raise ValueError("a template's name ends in .j2 or .jinja")
    return path.read_text("utf-8-sig")


def gate_comment(report: Report) -> str:
    """The gate's section alone, for a pull request."""
    return render("sections/gate.md.j2", build_context(report) | {"is_comment": True})


def summary_page(summary: Summary, command: str, has_figure: bool) -> str:
    return render("summary.md.j2", sweep.build_context(summary) | {"command": command, "has_figure": has_figure})
