"""The entry point: refusals, exit codes, and what needs no data."""

import gc
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from string import Template

from harn_eval.cli.arguments import OUTPUT_KEYS, Arguments, key_of, parse
from harn_eval.cli.streams import prepare_streams, release_stdout, say
from harn_eval.refusal import RefusalError
from harn_eval.version import VERSION

_INTERRUPTED = 130


def _help() -> str:
    from harn_eval.study.layers import default_presets, defaults, preset_names

    presets = "\n".join(f"  {group + '=':<12}{', '.join(preset_names(group))}" for group in default_presets())
    return Template(files("harn_eval.cli").joinpath("help.txt").read_text("utf-8")).substitute(
        defaults(), presets=presets
    )


def _dispatch(arguments: Arguments) -> int:
    flags = arguments.flags
    if flags.help or flags.version:
        say(_help().rstrip() if flags.help else f"harn-eval {VERSION}")
    elif flags.schema:
        from harn_eval.schema import json_schema

        say(json.dumps(json_schema(flags.schema), indent=1))
    else:
        from harn_eval.cli.commands import execute

        return execute(arguments)
    return 0


def _refuse(error: RefusalError, argv: Sequence[str]) -> int:
    """A person gets the sentence, and a program the JSON, in ASCII so that no locale can spoil it."""
    from harn_eval.contracts.base import Refused
    from harn_eval.render.text import printable
    from harn_eval.store.run import write_refusal
    from harn_eval.study.types import as_local
    from harn_eval.workflows.evaluate import REFUSED

    refused = Refused.of(error)
    if output := error.output or _typed_output(argv):
        with suppress(RefusalError, ValueError):
            write_refusal(as_local(output), refused)
    message = printable(f"Refused: {refused.detail}") if sys.stderr.isatty() else json.dumps(refused.model_dump())
    say(message, sys.stderr)
    return REFUSED


def _typed_output(argv: Sequence[str]) -> str | None:
    """The folder that a command names, for when its config could not be composed."""
    names = [word.partition("=")[2].strip("'\"") for word in argv if key_of(word) in OUTPUT_KEYS]
    return names[-1] if names and names[-1] != "null" and "${" not in names[-1] else None


def main(argv: Sequence[str]) -> int:
    try:
        return _dispatch(parse(argv))
    except RefusalError as error:
        return _refuse(error, argv)


def run() -> None:
    # A run makes few cycles and many small objects; collecting them costs a tenth of a short run.
    gc.set_threshold(200_000, 50, 100)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle BLAS threads spin while the others need the cores.
    prepare_streams()
    try:
        code = main(sys.argv[1:])
    except KeyboardInterrupt:
        code = _INTERRUPTED
    release_stdout()
    gc.freeze()  # Spares the interpreter a last collection on its way out.
    sys.exit(code)
