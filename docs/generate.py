"""Rewrites the two committed things that come from the code: docs/reference/config.md and outputs/example/."""

import json
import shutil
import tempfile
from pathlib import Path

from pydantic import BaseModel

from harn_eval.cli.main import main
from harn_eval.study.file import read_yaml
from harn_eval.study.keys import Study
from harn_eval.study.options import CONF, DEFAULT_PRESETS, get_defaults, list_presets
from harn_eval.study.tags import flatten

ROOT = Path(__file__).resolve().parents[1]

INTRODUCTION = """\
# Config reference

<!-- Written by docs/generate.py from harn_eval/study/keys.py and conf/. Run `make example`. -->

Set a key in a study, which is a YAML file, or as `key=value` on the command line. The command line wins. Paths in a
study start from its folder. `harn-eval --cfg job` prints every key as a command sets it.
"""

COMMON_KEYS = [
    "data.paths",
    "columns.expected",
    "columns.predicted",
    "columns.confidence",
    "columns.id",
    "columns.cluster",
    "group_by",
    "target_error",
    "delta",
    "model_revision",
    "gate.baseline",
    "output",
]
# These have a table each. The other sections are small, and share one.
LARGE_SECTIONS = ["data", "columns", "bars", "gate"]


def _shown(value: object) -> str:
    return "`" + (value or '""' if isinstance(value, str) else json.dumps(value).replace('"', "")) + "`"


def _describe_keys(model: type[BaseModel], prefix: str = "") -> dict[str, str]:
    """Return each dotted key's row of a table."""
    rows = {}
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            rows |= _describe_keys(field.annotation, f"{name}.")
        else:
            default = flatten(get_defaults())[prefix + name]
            shown = "see `grid`" if name == "thresholds" else "" if default in (None, [], "") else _shown(default)
            rows[prefix + name] = f"| `{prefix}{name}` | {shown} | {field.description} |"
    return rows


def config_reference() -> str:
    presets = [
        f"| `{group}={name}`{' (default)' * (name == default)} | "
        + ", ".join(
            f"{key}: {_shown(value)}" for key, value in flatten(read_yaml(CONF / group / f"{name}.yaml")).items()
        )
        + " |"
        for group, default in DEFAULT_PRESETS.items()
        for name in list_presets(group)
    ]
    rows = _describe_keys(Study)
    tables = {
        "The keys that most studies set": COMMON_KEYS,
        "Top-level keys": [key for key in rows if "." not in key],
        **{f"`{name}`": [key for key in rows if key.startswith(f"{name}.")] for name in LARGE_SECTIONS},
        "Other sections": [key for key in rows if "." in key and key.partition(".")[0] not in LARGE_SECTIONS],
    }
    lines = [INTRODUCTION]
    for heading, keys in tables.items():
        lines += [f"## {heading}", "", "| Key | Default | Meaning |", "|---|---|---|", *map(rows.get, keys), ""]
    return "\n".join([*lines, "## Presets", "", "| Preset | Sets |", "|---|---|", *presets, ""])


def write_example(folder: Path) -> None:
    """The page and its figures alone: the rest of a run folder holds this machine's paths."""
    with tempfile.TemporaryDirectory() as scratch:
        assert main([f"output={scratch}/run"]) == 0
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(f"{scratch}/run/figures", folder / "figures")
        shutil.copy(f"{scratch}/run/report.md", folder)


if __name__ == "__main__":
    (ROOT / "docs" / "reference" / "config.md").write_text(config_reference(), "utf-8")
    write_example(ROOT / "outputs" / "example")
