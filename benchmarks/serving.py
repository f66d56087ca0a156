"""The time of `accepts_one`, and the time and memory of `mode=apply` beside a plain run of the same file."""

import argparse
import tempfile
import time

from data import answers, table
from timing import HARN_EVAL, timed

from harn_eval import load_policy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    size = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        certify = ("target_error=0.1", f"output={folder}/run")
        apply = ("mode=apply", f"run={folder}/run", f"output={folder}/new")
        print("| Rows | Plain run | Apply | Ratio | Apply's memory |\n|--:|--:|--:|--:|--:|")
        for rows in (size // 10, size):
            tries = [[timed(HARN_EVAL, table(rows), *words) for words in (certify, apply)] for _ in range(3)]
            plain, applied = (min(times, key=lambda each: each.seconds) for times in zip(*tries, strict=True))
            times = f"{plain.seconds:.1f} s | {applied.seconds:.1f} s | {applied.seconds / plain.seconds:.1f}"
            print(f"| {rows:,} | {times} | {applied.megabytes:.0f} MB |")
        for distinct in (False, True):
            policy, records = load_policy(f"{folder}/run"), answers(min(size, 200_000), distinct=distinct).to_dicts()
            policy.accepts_one(records[0])
            start = time.thread_time()
            accepted = sum(map(policy.accepts_one, records))
            each = (time.thread_time() - start) / len(records) * 1e6
            assert accepted == policy.accepts(records).sum()
            print(f"accepts_one, {'distinct' if distinct else 'two-decimal'} scores: {each:.1f} microseconds")


if __name__ == "__main__":
    main()
