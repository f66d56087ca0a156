"""Hands a sweep's jobs to a Hydra launcher."""

import os
import subprocess
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

import hydra
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import DictConfig

from harn_eval.refusal import RefusalError
from harn_eval.study.file import escape_references

_JOB_CONFIG = "harn_eval_job"
_QUIET = ("hydra/job_logging=disabled", "hydra/hydra_logging=disabled", "hydra.output_subdir=null")


def _run(scratch: str, number: str) -> None:
    from harn_eval.workflows.sweep import run_pickled_task

    run_pickled_task(Path(scratch), int(number))


def _start_job(config: DictConfig) -> None:
    arguments = [config.scratch, str(config.number)]
    if config.apart:
        program = f"import sys; from {__name__} import _run; _run(*sys.argv[1:])"
        subprocess.run([sys.executable, "-P", "-c", program, *arguments], check=False)
    else:
        _run(*arguments)


def _run_hydra(argv: Sequence[str]) -> None:
    # Hydra's entry point takes its arguments from sys.argv alone, and prints errors unless told to raise them.
    argv_before, sys.argv = sys.argv, ["harn-eval", *argv]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        hydra.main(None, _JOB_CONFIG, "1.3")(_start_job)()
    except HydraException as error:
        cause = str(error).split("\n")[0]
        raise RefusalError("invalid_options", f"{cause}. Check the hydra overrides.") from None
    finally:
        sys.argv = argv_before


def launch(hydra_overrides: Sequence[str], scratch: Path, count: int) -> None:
    """Run the jobs that are stored in `scratch`. They leave their results there, since Hydra drops what they return.

    Hydra gives up on a sweep when a worker dies, so a worker runs its job in a separate process. That
    would undo joblib's reuse of workers, so there it is the second attempt.
    """
    folder = escape_references(str(scratch))
    for apart in (False, True) if "hydra/launcher=joblib" in hydra_overrides else (True,):
        config = {"scratch": folder, "number": 0, "apart": apart, "hydra": {"sweep": {"dir": f"{folder}/hydra"}}}
        ConfigStore.instance().store(_JOB_CONFIG, config)
        try:
            return _run_hydra(["-m", *_QUIET, *hydra_overrides, f"number=range({count})"])
        except RefusalError:
            raise
        except Exception:  # The jobs that have no result in the end are rows of the summary.
            traceback.print_exc()
