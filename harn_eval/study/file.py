"""The YAML of a study or a preset, read as data: it cannot run code or exhaust the machine."""

import re
from pathlib import Path
from typing import Any

import yaml

from harn_eval import limits
from harn_eval.refusal import RefusalError, quote
from harn_eval.study.tags import Options, map_texts


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last, and reads 1e-3 as a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{quote(key.value)} is set twice", key.start_mark)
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
del _Loader.yaml_constructors["tag:yaml.org,2002:binary"], _Loader.yaml_constructors["tag:yaml.org,2002:set"]


def _refusal(path: Path, cause: str) -> RefusalError:
    return RefusalError("invalid_options", f"{path}: {cause}")


def _check_expanded_size(root: yaml.Node, path: Path) -> None:
    """Counts every use of an alias, and stops at the limit however large the expansion is."""
    size, waiting = 0, [(root, 0)]
    while waiting:
        node, depth = waiting.pop()
        size += 1 + len(node.value)
        if size > limits.STUDY_BYTES or depth > limits.NESTING:
            raise _refusal(path, "with its aliases expanded, it is over 1 MiB or 100 deep, the limits. Shorten it.")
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
        raise _refusal(path, f"{line}{error.problem}. Correct it: indent with spaces, and quote odd text.") from None
    except yaml.YAMLError:
        raise _refusal(path, "it is not plain UTF-8 text. Save it as UTF-8, without control characters.") from None
    except (RecursionError, ValueError, LookupError):
        raise _refusal(path, "it nests too deeply, or holds a value that YAML cannot read. Simplify it.") from None
    if not isinstance(options, dict):
        raise _refusal(path, "a study is a list of `key: value` lines, such as `target_error: 0.02`.")
    return options


def read_header(path: Path) -> str:
    """The start of a file that `read_yaml` has read, where Hydra looks for `# @package`."""
    with path.open("rb") as file:
        return file.read(1024).translate(None, b"\0\xef\xbb\xbf\xfe\xff").decode(errors="replace")  # UTF-16 too.


def as_yaml(options: Options) -> str:
    """A study file that reads back as exactly these options."""
    return yaml.dump(escape_references(options), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def escape_references(value: Any) -> Any:
    """Put a backslash before each `${`, so that Hydra reads it as plain text."""
    return map_texts(value, lambda text: re.sub(r"(\\*)\$\{", r"\1\1\\${", text))


def unescape_references(value: Any) -> Any:
    return map_texts(value, lambda text: re.sub(r"(\\*)\1\\\$\{", r"\1${", text))
