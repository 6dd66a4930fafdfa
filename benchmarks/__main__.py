"""Measures all our own tables again, and prints the CPU time that their rows have recorded.

The same command resumes a run that was stopped, if the code is committed. The papers' tables and
other people's methods are left alone.
"""

import argparse
import subprocess
import sys

from benchmarks import harness
from benchmarks.harness import Row

BUDGET_HOURS = 3


def our_records() -> dict[str, list[Row]]:
    """By benchmark, the records of the rows that a rerun measures."""
    by_benchmark = {}
    for path in sorted(harness.RESULTS.glob("*.json")):
        records = [row["record"] for row in harness.load(path).values()]
        ours = [record for record in records if not record["kept"]]
        if ours:
            by_benchmark[path.stem] = ours
    return by_benchmark


def rerun() -> list[str]:
    """Gives the benchmarks that failed. Each has a process, as some choose their own Keras."""
    failed = []
    for name in our_records():
        print(f"== {name}", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}", "--fresh"]
        if subprocess.run(command, cwd=harness.ROOT).returncode:
            failed.append(name)
    return failed


def recorded_hours(records: list[Row]) -> float:
    return sum(record["cpu_seconds"] or 0 for record in records) / 3600


def print_cost() -> None:
    groups = our_records()
    groups["all"] = [record for records in groups.values() for record in records]
    print(f"{'Benchmark':<16}{'Rows':>6}{'Timed':>7}{'CPU hours':>11}")
    for name, records in groups.items():
        timed = sum(record["cpu_seconds"] is not None for record in records)
        print(f"{name:<16}{len(records):>6}{timed:>7}{recorded_hours(records):>11.2f}")
    print(f"The budget is {BUDGET_HOURS} hours. Only the timed rows are counted.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--cost", action="store_true", help="only print the recorded CPU time")
    failed = [] if parser.parse_args().cost else rerun()
    print_cost()
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
