"""Runs the commands that a refusal offers, as a user would."""

import shlex


def offered(cli, *words, reason=None):
    """The finished run of each command, in the order offered. Every one has to work."""
    refusal = cli(*words).refusal
    assert reason in (None, refusal["reason"]), refusal
    commands = [shlex.split(line)[1:] for line in refusal["detail"].splitlines() if line.startswith("  harn-eval ")]
    runs = [cli(*(word for word in command if not word.startswith(("output=", "figures=")))) for command in commands]
    assert [run.stderr for run in runs if run.code] == []
    return runs


def figures(run, *names):
    (group,) = run.report["calibration"]["groups"]
    found = tuple(round(group[name], 6) for name in names or ("accuracy", "mean_confidence"))
    return found[0] if len(found) == 1 else found


def certifies(run):
    return any(group["threshold"] is not None for group in run.report["served"])
