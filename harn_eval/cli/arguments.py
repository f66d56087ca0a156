"""Sorts the command line into a study, data files, overrides and flags."""

import argparse
import glob
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from harn_eval.refusal import Overrides, RefusalError, as_overrides, quote

_OVERRIDE = re.compile(r"[+~]{0,2}[A-Za-z_][\w.@/-]*=|~[A-Za-z_][\w.@/-]*$")
# The keys that name a result's folder.
OUTPUT = re.compile(r"^\+*(output|hydra\.(run|sweep)\.dir)=")
_MOST_FILES = 20
_INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        remedy = "Set a key as key=value, and name a file by its path (./-a.csv); see harn-eval --help."
        raise RefusalError("invalid_options", f"{message}. {remedy}")


def _is_override(word: str) -> bool:
    """Whether a word is `key=value`, and not a file that looks so: `k=5.csv`, `day=1/` or `day=*/answers.csv`."""
    is_data = os.path.isfile(word) or (re.search("[*/]", word) and any(glob.iglob(word)))  # noqa: PTH113, PTH207
    return bool(_OVERRIDE.match(word)) and not is_data


@dataclass(frozen=True)
class Arguments:
    data: list[str]
    overrides: list[str]
    flags: argparse.Namespace

    def command(self, overrides: Sequence[str], *, multirun: bool = False) -> str:
        """The command that reproduces the run, without its output folder, scheduler and launcher."""
        flags = self.flags
        dropped = r"output\b|execution\.|hydra" + (r"(?!\.sweeper\.params)" if multirun else "")
        kept = [override for override in overrides if not re.match(dropped, override.lstrip("+~"))]
        if len(self.data) > _MOST_FILES and not multirun:  # The shell has expanded a glob.
            return "harn-eval study.yaml  # in the folder of this page"
        files = [*([flags.study] if flags.study else []), *self.data]
        folders = [word for folder in flags.config_dir for word in ("--config-dir", folder)]
        return shlex.join(["harn-eval", *files, *folders, *(["-m"] if multirun else []), *kept])


def command_with(argv: Sequence[str], overrides: Overrides) -> str:
    """The user's command, with these overrides in place of any that it has for the same keys."""
    keys = "|".join(map(re.escape, overrides))
    kept = [word for word in argv if not (_is_override(word) and re.match(rf"[+~]*({keys})([.=]|$)", word))]
    return f"{shlex.join(['harn-eval', *kept])} {as_overrides(overrides)}"


def _find_named_study(flags: argparse.Namespace) -> str:
    """The study that --config-name and --config-path name, as in Hydra."""
    name, folders = flags.config_name or "config", [flags.config_path] if flags.config_path else [".", "conf"]
    names = [name] if _is_study(name) else [f"{name}.yaml", f"{name}.yml"]
    paths = [os.path.join(folder, each) for folder in (*folders, *flags.config_dir) for each in names]  # noqa: PTH118
    return next(filter(os.path.exists, paths), paths[0]).removeprefix("./")


def _is_study(word: str) -> bool:
    return word.lower().endswith((".yaml", ".yml"))


def parse(argv: Sequence[str]) -> Arguments:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("words", nargs="*")
    for switch in (("-h", "--help"), ("-m", "--multirun"), ("--version",), ("--hydra-help",), ("--resolve",)):
        parser.add_argument(*switch, action="store_true")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"])
    parser.add_argument("-p", "--package")
    parser.add_argument("-i", "--info", nargs="?", const="all", choices=_INFO)
    parser.add_argument("-cd", "--config-dir", action="append", default=[], type=os.path.expanduser)
    parser.add_argument("-cp", "--config-path", type=os.path.expanduser)
    parser.add_argument("-cn", "--config-name")
    parser.add_argument("--schema", choices=["study", "report", "summary", "policy"])
    flags = parser.parse_intermixed_args(argv)
    if odd := [word for word in flags.words if word != word.encode(errors="replace").decode()]:
        raise RefusalError("invalid_options", f"{odd[0]!a} is not UTF-8 text. Rename the file, or use a UTF-8 locale.")
    overrides = list(filter(_is_override, flags.words))
    files = [word for word in flags.words if word not in overrides]
    studies = [
        *filter(_is_study, files),
        *([_find_named_study(flags)] if flags.config_name or flags.config_path else []),
    ]
    if len(studies) > 1:
        raise RefusalError("invalid_options", f"{quote(studies[1])} is a second study. Run one at a time.")
    if absent := [folder for folder in flags.config_dir if not os.path.isdir(folder)]:  # noqa: PTH112
        raise RefusalError("invalid_options", f"--config-dir: there is no folder {absent[0]}. Check its path.")
    flags.study = os.path.expanduser(studies[0]) if studies else None  # noqa: PTH111
    return Arguments([word for word in files if word not in studies], overrides, flags)
