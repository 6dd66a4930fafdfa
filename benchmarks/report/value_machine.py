"""The value machine, on functions of any numbers."""

from benchmarks.report.mrcn import runs_by_task, tally
from benchmarks.report.tables import Row, table


def functions() -> str:
    header = [
        "Function",
        "Steps at worst",
        "At n = 10",
        "Right on 1,000 numbers",
        "Right on zeros and ones",
    ]
    header += ["Most starts", "Slowest, seconds"]
    lines = [
        [name, tally([_law(run) for run in runs]), _at_ten(runs)]
        + [_how_many(runs, "right_far"), _how_many(runs, "right_on_bits")]
        + [max(run["starts"] for run in runs), max(run["seconds"] for run in runs)]
        for name, runs in runs_by_task("value_machine", r"(.+), seed \d+").items()
    ]
    return table(header, lines)


def _law(run: Row) -> str:
    if "formula" in run:
        return f"`{run['formula']}`"
    return f"no law: fails at n = {run['failed_at']}" if run["failed_at"] else "not learned"


def _at_ten(runs: list[Row]) -> str:
    """The worst count of each seed, on the sampled lists and on all those of zeros and ones."""
    counts = {max(run["steps"][-1], run.get("steps_on_bits", 0)) for run in runs if "steps" in run}
    return ", ".join(map(str, sorted(counts)))


def _how_many(runs: list[Row], check: str) -> str:
    verdicts = [run[check] for run in runs if check in run]
    return f"{sum(verdicts)}/{len(runs)}" if verdicts else ""
