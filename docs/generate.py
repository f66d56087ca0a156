"""Rewrites the two committed things that come from the code: docs/config.md and outputs/example/."""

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

A study is a YAML file with the keys that you want to change. Paths in it are relative to the folder that it is
in. Later layers win: defaults, the study, a preset named on the command line, then `key=value`.
[Projects](projects.md) covers your own presets, base studies and experiments.

```yaml
model_revision: "2026-11-r7"
grid: fine
data: {paths: [answers/*.csv]}
groups: [{question_id: refund, backend: large}, {question_id: lookup, backend: large}]
budgets: {act: 0.01}
```

A study is data. It cannot use resolvers such as `${oc.env:...}` or [most of Hydra's keys](projects.md#files-are-data),
and is at most 1 MiB with its aliases expanded. `harn-eval --cfg job` prints every key as a command sets it, and
`harn-eval --schema study` prints a JSON Schema for your editor.
"""


def _shown(value: object) -> str:
    return "`" + (value or '""' if isinstance(value, str) else json.dumps(value).replace('"', "")) + "`"


def _keys(model: type[BaseModel], prefix: str = "") -> list[str]:
    rows = []
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            rows += _keys(field.annotation, f"{name}.")
        else:
            default = flatten(get_defaults())[prefix + name]
            shown = "see `grid`" if name == "thresholds" else "" if default in (None, []) else _shown(default)
            rows.append(f"| `{prefix}{name}` | {shown} | {field.description} |")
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
    keys = ["## Keys", "", "| Key | Default | Meaning |", "|---|---|---|", *_keys(Study)]
    return "\n".join([INTRODUCTION, *keys, "", "## Presets", "", "| Preset | Sets |", "|---|---|", *presets, ""])


def write_example(folder: Path) -> None:
    """The page and its figures alone: the rest of a run folder holds this machine's paths."""
    with tempfile.TemporaryDirectory() as scratch:
        assert main([f"output={scratch}/run"]) == 0
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(f"{scratch}/run/figures", folder / "figures")
        shutil.copy(f"{scratch}/run/report.md", folder)


if __name__ == "__main__":
    (ROOT / "docs" / "config.md").write_text(config_reference(), "utf-8")
    write_example(ROOT / "outputs" / "example")
