"""MRCN against its paper (Sha et al., Tables I to V)."""

from collections import Counter

from benchmarks.report.tables import NOT_RUN, NotRun, Row, load, matching, table

TARGET = r"target (.+), seed \d+"
SCORES = {"exact_match": "Exact match", "macro": "Macro", "micro": "Micro"}
PAPER_LAWS = {
    "add": "n^1.010 + 1.102",
    "pool": "n^1.000 − 0.107",
    "outer": "n^1.9998 + 0.141",
    "sort": "n^1.603 + 0.963",
}
# The paper's `a`, `b` and steps at the greatest length, for `n^a + b`.
PAPER_SETTINGS = {
    ("add", "4, 5"): (1.000, 0.582, 6),
    ("add", "4, 5, 6"): (1.091, 0.310, 7),
    ("add", "7"): (1.013, 0.391, 8),
    ("pool", "4, 5"): (1.075, -0.384, 5),
    ("pool", "4, 5, 6"): (0.983, 0.026, 6),
    ("pool", "7"): (0.995, 0.471, 7),
    ("outer", "4, 5"): (1.983, 0.327, 25),
    ("outer", "5"): (1.959, 1.415, 25),
    ("sort", "4, 5"): (1.483, 0.360, 11),
    ("sort", "4, 5, 6"): (1.536, 0.674, 16),
    ("sort", "7"): (1.601, 0.123, 23),
}
PAPER_SORT = {
    "The paper's MRCN": [8, 11, 16, 23, 28, 33, 38],
    "The paper's quicksort": [9.5, 13.5, 17.7, 22.3, 27.1, 32.3, 37.5],
}


def _percent(share: float) -> str:
    return f"{100 * share:.4f}".rstrip("0").rstrip(".")


def _law(row: Row) -> str:
    if not row["formula"]:
        return "not learned"
    if (failed_at := row["failed_at"]) and not row["states"]:
        return f"no law: {row['steps'][0]} to {row['steps'][-1]} steps, fails at n = {failed_at}"
    return f"`{row['formula']}`"


def runs_by_task(benchmark: str, pattern: str) -> dict[str, list[Row]]:
    runs_of: dict[str, list[Row]] = {}
    for task, row in matching(benchmark, pattern):
        runs_of.setdefault(task, []).append(row)
    return runs_of


def tally(entries: list[str]) -> str:
    """Such as `a (4/5), b (1/5)`."""
    return ", ".join(f"{text} ({count}/{len(entries)})" for text, count in Counter(entries).items())


def targets() -> str:
    runs_of = runs_by_task("mrcn", TARGET)
    header = ["Task", "The paper's law", "Ours", *SCORES.values()]
    header += ["All right, far", "Slowest, seconds"]
    return table(header, [_target_line(task, runs) for task, runs in runs_of.items()])


def _target_line(task: str, runs: list[Row]) -> list[str]:
    ours = tally([_law(run) for run in runs])
    worst_scores = [_percent(min(run[score] for run in runs)) for score in SCORES]
    far_runs = [run for run in runs if "far" in run]
    all_right = sum(run["far_match"] == 1 for run in far_runs)
    far = f"{all_right}/{len(runs)} at n = {far_runs[0]['far']:,}" if far_runs else ""
    slowest = max(run["seconds"] for run in runs)
    return [task, PAPER_LAWS.get(task, ""), ours, *worst_scores, far, str(slowest)]


def programs() -> str:
    lines = []
    for task, runs in runs_by_task("mrcn", TARGET).items():
        states = ", ".join(str(run["states"] or "none") for run in runs)
        long_runs = [run for run in runs if "right_on_a_million" in run]
        right = f"{sum(run['right_on_a_million'] for run in long_runs)}/{len(runs)}"
        seconds = max((run["seconds_on_a_million"] for run in long_runs), default=None)
        passed = f"{sum(not run['failed_at'] for run in runs)}/{len(runs)}"
        lines.append([task, passed, states, *([right, seconds] if long_runs else ["", ""])])
    header = ["Task", "The network passes every longer check", "The table's states, by seed"]
    return table([*header, "Table right at n = 1,000,000", "Slowest run, seconds"], lines)


def gates() -> str:
    runs = list(matching("mrcn", r"lengths (\w+) \[(.+)\]"))
    for task, row in matching("mrcn", r"target (\w+), seed 0"):
        if "gates" in row:
            runs.append((task, "4 to 6" if task == "outer" else "4 to 10", row))
    runs.sort(key=lambda run: list(PAPER_LAWS).index(run[0]))
    header = ["Task", "Lengths", *SCORES.values(), "Counted"]
    header += ["Family", "The gate", "Its steps", "The paper's a, b; steps"]
    return table(header, [line for run in runs for line in _gate_lines(*run)])


def _gate_lines(task: str, lengths: str, row: Row) -> list[list[str]]:
    """One line for each family of formulas. Only the first describes the run."""
    counted = str(row["steps"][-1]) if row["steps"] else "not learned"
    run = [task, lengths, *(_percent(row[score]) for score in SCORES), counted]
    if not row.get("gates"):
        return [[*run, "", "", "", ""]]
    paper = PAPER_SETTINGS.get((task, lengths))
    lines = []
    for family, gate in row["gates"].items():
        values = ", ".join(f"{name} = {value:g}" for name, value in gate["values"].items())
        theirs = "{:g}, {:g}; {}".format(*paper) if paper and family == "n^a + b" else ""
        lines.append([*run, f"`{family}`", values, str(gate["steps"][-1]), theirs])
        run = [""] * len(run)
    return lines


def sorts() -> str:
    rows, on_values = load("mrcn"), load("value_machine").get("sort, seed 0")
    if "counted sorts" not in rows or "target sort, seed 0" not in rows or not on_values:
        raise NotRun
    counted = {f"Our {name}": counts for name, counts in rows["counted sorts"].items()}
    lines = {
        "Our value machine, at worst": on_values["steps"],
        "Our value machine, on average": on_values["mean_steps"],
        "Our MRCN, on digits": rows["target sort, seed 0"]["steps"],
        **PAPER_SORT,
        **counted,
    }
    return table(
        ["n", *range(4, 11)],
        ([name, *(f"{round(count, 1):g}" for count in counts)] for name, counts in lines.items()),
    )


def others() -> str:
    found = [*matching("mrcn", r"other (.+)")]
    return table(
        ["Function", "Law", "Exact match", "Checked up to n =", "States", "Starts", "Seconds"],
        (
            [name, _law(row), _percent(row["exact_match"]), row["checked_up_to"] or ""]
            + [row["states"] or "no table", row["starts"], row["seconds"]]
            for name, row in found
        ),
    )


def ablations() -> str:
    found = {(change, name): row for change, name, row in matching("mrcn", r"ablation (.+), (.+)")}

    def entry(row: Row | None) -> str:
        return f"{_percent(row['exact_match'])}, {_law(row)}" if row else NOT_RUN

    changes = dict.fromkeys(change for change, _ in found)
    return table(
        ["", *PAPER_LAWS],
        (
            [change, *(entry(found.get((change, name))) for name in PAPER_LAWS)]
            for change in changes
        ),
    )


def readable_sort() -> str:
    return table(
        ["Law", "Exact match at n ≤ 10", "Checked up to n =", "Exact match at n = 50"],
        (
            [_law(row), _percent(row["exact_match"]), row["checked_up_to"]]
            + [_percent(row.get("far_match", 0))]
            for (row,) in matching("mrcn", "readable sort")
        ),
    )


def step_time() -> str:
    row = load("mrcn").get("step time", {})
    header = ["Cells in each column", *(f"{int(n):,}" for n in row)]
    return table(header, [["Microseconds a step", *row.values()]] if row else [])
