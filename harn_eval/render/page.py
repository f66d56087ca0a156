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
from harn_eval.refusal import RefusalError
from harn_eval.render import text
from harn_eval.render.figures import figure_names
from harn_eval.render.gate import gate_view
from harn_eval.render.tables import GROUPS_FILE
from harn_eval.render.views import TABLE_ROWS, grid_of, group_views
from harn_eval.study.types import as_local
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
        # A model's methods can read files and unpickle them, so a template gets its fields alone.
        if isinstance(obj, BaseModel):
            return attr in type(obj).model_fields
        return super().is_safe_attribute(obj, attr, value)


def _escaped(value: Any) -> Any:
    return value if isinstance(value, Markup | int | float) else text.markdown(str(value))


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


def _context(report: Report, command: str, figures: Mapping[str, str] | None) -> dict[str, Any]:
    groups = group_views(report)
    links = {name: f"figures/{name}.svg" for name in figure_names(report)} if figures is None else figures
    return {
        "report": report,
        "study": report.study,
        "groups": groups,
        "gate": gate_view(report),
        "shown": groups[:TABLE_ROWS],
        "single": groups[0] if len(groups) == 1 else None,
        "grid": grid_of(groups),
        "axes": " / ".join(groups[0].key) or "Group",
        "most_rows": TABLE_ROWS,
        "most_panels": limits.PANELS,
        "groups_file": GROUPS_FILE,
        "figures": {name: Markup(link) for name, link in links.items()},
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
    return rendered("sections/gate.md.j2", _context(report, "", {}))


def summary_page(summary: Summary, command: str, has_figure: bool) -> str:
    context = {"summary": summary, "command": command, "has_figure": has_figure, "most_rows": TABLE_ROWS}
    return rendered("summary.md.j2", context)
