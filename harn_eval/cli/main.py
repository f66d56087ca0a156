"""The entry point: refusals, exit codes, and what needs no data."""

import gc
import json
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from string import Template

from harn_eval.cli.arguments import OUTPUT, Arguments, command_with, parse
from harn_eval.cli.process import tune_process, unlist_numpy_tools
from harn_eval.cli.streams import prepare_streams, print_message, print_result, release_streams
from harn_eval.hashing import start_hashing
from harn_eval.refusal import RefusalError
from harn_eval.version import VERSION

_INTERRUPTED = 130


def _format_help(arguments: Arguments) -> str:
    from harn_eval.study.options import GROUPS, get_defaults, list_presets
    from harn_eval.study.project import Project

    folders = Project.of(arguments.flags.study, arguments.flags.config_dir).folders
    names = {group: ", ".join(list_presets(group, folders)) for group in GROUPS}
    presets = "\n".join(f"  {group + '=':<12}{names[group]}" for group in GROUPS if names[group])
    text = files("harn_eval.cli").joinpath("help.txt").read_text("utf-8")
    return Template(text).substitute(get_defaults(), presets=presets).rstrip()


def _refuse(error: RefusalError, argv: Sequence[str]) -> int:
    """Print a refusal, as sentences on a terminal and otherwise as JSON, and record it in the output folder."""
    from harn_eval.contracts.base import Refused
    from harn_eval.paths import as_local
    from harn_eval.render.text import printable
    from harn_eval.store.run import write_refusal
    from harn_eval.workflows import REFUSED

    refused = Refused.of(error, partial(command_with, argv))
    if output := error.output or _find_typed_output(argv):
        with suppress(RefusalError, ValueError):
            write_refusal(as_local(output), refused)
    is_ascii = (sys.stderr.encoding or "").lower() != "utf-8"
    as_json = json.dumps(refused.model_dump(), ensure_ascii=is_ascii)
    as_json = "".join(char if printable(char) == char else json.dumps(char)[1:-1] for char in as_json)
    lines = f"Refused: {refused.detail}".rsplit("\n", 2 * len(error.choices))  # A choice takes two lines.
    print_message("\n".join(map(printable, lines)) if sys.stderr.isatty() else as_json, sys.stderr)
    return REFUSED


def _find_typed_output(argv: Sequence[str]) -> str | None:
    """The folder that a command names, for when its config could not be composed."""
    names = [word.partition("=")[2].strip("'\"") for word in argv if OUTPUT.match(word)]
    return names[-1] if names and names[-1] != "null" and "${" not in names[-1] else None


def main(argv: Sequence[str]) -> int:
    try:
        arguments = parse(argv)
        flags = arguments.flags
        if flags.help or flags.version:
            print_result(_format_help(arguments) if flags.help else f"harn-eval {VERSION}")
        elif flags.schema:
            from harn_eval.schema import json_schema

            print_result(json.dumps(json_schema(flags.schema), indent=1))
        else:
            start_hashing(arguments.data)  # The other cores are idle while the libraries load.
            unlist_numpy_tools()
            from harn_eval.cli.commands import execute

            return execute(arguments)
    except RefusalError as error:
        return _refuse(error, argv)
    return 0


def run() -> None:
    tune_process()
    prepare_streams()
    try:
        code = main(sys.argv[1:])
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Another need not wait for the threads.
        code = _INTERRUPTED
    release_streams()
    gc.freeze()  # Spares the interpreter a last collection on its way out.
    sys.exit(code)
