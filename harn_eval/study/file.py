"""A study file, read as data: it cannot run code or reach the environment."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from harn_eval import limits
from harn_eval.refusal import RefusalError, quoted
from harn_eval.study.layers import Options, default_presets, dotted, layered
from harn_eval.study.tags import GLOB_KEYS, PATH_KEYS, flattened, with_paths

_REFERENCE = re.compile(r"\$\{([A-Za-z_][\w.]*)\}")
_MOST_REFERENCES = 32


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, which YAML would settle in silence, and reads 1e-3 as a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{quoted(key.value)} is set twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return self.construct_scalar(node)

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        """`010` and `1:30` stay text, where YAML would make them 8 and 90."""
        text = self.construct_scalar(node)
        return int(text) if re.fullmatch(r"[-+]?(0|[1-9][0-9_]*)", text) else text

    def construct_boolean(self, node: yaml.ScalarNode) -> bool | str:
        """`no` and `off` stay text, since they are labels and groups as often as switches."""
        text = self.construct_scalar(node)
        return text.lower() == "true" if text.lower() in ("true", "false") else text


class _Dumper(yaml.SafeDumper):
    """Quotes a revision such as 123e456, which the loader would take for a number."""


yaml.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789"), _Loader, _Dumper
)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)
_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.construct_boolean)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_text)


def _refusal(path: Path, cause: str) -> RefusalError:
    return RefusalError("invalid_options", f"{path}: {cause}")


def _check_expanded_size(root: yaml.Node, path: Path) -> None:
    """Counts every use of an alias, and stops at the limit however large the expansion is."""
    size, waiting = 0, [(root, 0)]
    while waiting:
        node, depth = waiting.pop()
        size += 1 + len(node.value)
        if size > limits.STUDY_BYTES or depth > limits.NESTING:
            raise _refusal(
                path,
                "with its aliases expanded, the study is over 1 MiB or 100 deep, the limits. Shorten it.",
            )
        if not isinstance(node, yaml.ScalarNode):
            children = node.value if isinstance(node, yaml.SequenceNode) else [n for pair in node.value for n in pair]
            waiting += [(child, depth + 1) for child in children]


def read_yaml(path: Path) -> Options:
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise _refusal(path, "a study is a regular file. Save it to one.")
        if size > limits.STUDY_BYTES:
            raise _refusal(path, "a study is at most 1 MiB. It holds only the keys that differ from the defaults.")
        with path.open("rb") as file:
            loader = _Loader(file.read(size))
        root = loader.get_single_node()
        if root is None:
            return {}
        _check_expanded_size(root, path)
        options = loader.construct_document(root)
    except OSError as error:
        raise _refusal(path, f"the study cannot be read ({error.strerror}). Check its path.") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise _refusal(
            path, f"{line}{error.problem}. Correct the YAML: indent with spaces, and quote odd text."
        ) from None
    except yaml.YAMLError:
        raise _refusal(
            path, "the study is not plain UTF-8 text. Save it as UTF-8, without control characters."
        ) from None
    except (RecursionError, ValueError, LookupError):
        raise _refusal(
            path, "the study nests too deeply, or holds a value that YAML cannot read. Simplify it."
        ) from None
    if not isinstance(options, dict):
        raise _refusal(path, "a study is a list of `key: value` lines, such as `target_error: 0.02`.")
    return options


def as_yaml(options: Options) -> str:
    """A study file that reads back as exactly these options."""
    return yaml.dump(escaped(options), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def escaped(options: Any, *, undo: bool = False) -> Any:
    """With each `${` marked as plain text, in the way that Hydra reads it."""
    if undo:
        return _map_texts(options, lambda text: re.sub(r"(\\*)\1\\\$\{", r"\1${", text))
    return _map_texts(options, lambda text: re.sub(r"(\\*)\$\{", r"\1\1\\${", text))


def _check_inert(options: Options, path: Path) -> None:
    """Allows `${key}` of a plain value in the study, and nothing else that Hydra would evaluate."""
    flat, references = flattened(options), 0
    for key, value in flat.items():
        for written in _texts(value):
            text = re.sub(r"(?<!\\)(\\\\)*\\\$\{", " ", written)
            targets = _REFERENCE.findall(text)
            references += len(targets)
            plain = all(
                name in flat and not isinstance(flat[name], dict | list) and "${" not in str(flat[name])
                for name in targets
            )
            if text == "???" or "${" in _REFERENCE.sub("", text) or not plain or references > _MOST_REFERENCES:
                cause = "a study cannot use resolvers or `???`; `${key}` may name only a plain value of the study"
                raise _refusal(path, f"{key}: {quoted(written)}: {cause}. Write the value, or pass it as {key}=VALUE.")
    if flat["execution.scheduler"] is not None:
        cause = "a scheduler can run code on this machine, so a study cannot name one"
        raise _refusal(path, f"execution.scheduler: {cause}. Pass execution.scheduler=ADDRESS on the command line.")


def _from_folder(folder: Path, path: Any, *, globs: bool) -> Any:
    if not isinstance(path, str) or path == "none" or path.startswith("~") or "://" in path:
        return path
    is_pattern = globs and re.search(r"[*?\[]", path) and not os.path.exists(folder / path)  # noqa: PTH110
    start = glob.escape(str(folder)) if is_pattern else str(folder)
    return os.path.join(escaped(start), path).removeprefix("./")  # noqa: PTH118


def _listed_presets(entries: Any) -> Options:
    """What a Hydra defaults list chooses. It may name our presets, and no other config."""
    presets: Options = {}
    entries = entries if isinstance(entries, list) else [entries]
    for entry in entries[:-1] if entries[-1:] == ["_self_"] else entries:
        for key, name in entry.items() if isinstance(entry, dict) else [(None, None)]:
            group = str(key).removeprefix("override ").removeprefix("/")
            if group not in default_presets():
                remedy = "Remove the entry, or name a preset as a key of the study, as in `grid: fine`."
                detail = f"defaults: {quoted(entry)}: the list holds only presets, with `_self_` last. {remedy}"
                raise RefusalError("invalid_options", detail)
            presets[group] = name
    return presets


def load_study(path: Path, overridden: Collection[str] = ()) -> Options:
    """The defaults with the file on top, not yet validated, with paths that start from the current folder.

    The file's choice of a preset is left out where its group is `overridden`.
    """
    written = read_yaml(path)
    try:
        own = _listed_presets(written.pop("defaults", [])) | dotted(written)
        dropped = default_presets().keys() & overridden
        options = layered({key: value for key, value in own.items() if key not in dropped})
    except RefusalError as error:
        raise _refusal(path, error.detail) from None
    _check_inert(options, path)
    options = with_paths(options, partial(_from_folder, path.parent, globs=True), GLOB_KEYS)
    return with_paths(options, partial(_from_folder, path.parent, globs=False), set(PATH_KEYS) - set(GLOB_KEYS))
