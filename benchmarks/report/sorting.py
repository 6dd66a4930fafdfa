"""`NSRSort`."""

from collections import defaultdict

from benchmarks.report.tables import count, matching, spread, table

_METHODS = {
    "ours": "`NSRSort`",
    "diffsort": "diffsort",
    "digit by digit": "`NSRSort`, digit by digit",
}


def learning() -> str:
    rows = matching("sorting", "learning, (.+)")
    lines = ([name.capitalize(), count(row), row["seconds"]] for name, row in rows)
    return table(["Labels", "Exact", "Mean seconds"], lines)


def speed() -> str:
    lines = []
    for length, row in matching("sorting", r"speed, (\d+)"):
        ratio = min(row["bitonic"], row["odd_even"]) / row["ours"]
        lines.append([length, row["ours"], row["bitonic"], row["odd_even"], f"{ratio:.1f}"])
    return table(["Rows", "Ours, ms", "diffsort, bitonic", "Odd-even", "Ratio to its best"], lines)


def memory() -> str:
    rows = matching("sorting", r"memory, (\d+)")
    lines = ([length, row["ours"], row["peak_gb"]] for length, row in rows)
    return table(["Rows", "Ours, ms", "Peak of the process, GB"], lines)


def handwritten() -> str:
    groups = defaultdict(list)
    for name, size, row in matching("sorting_mnist", r"(.+), (\d+), seed \d+"):
        groups[int(size), name].append(row)
    lines = [
        [
            size,
            _METHODS[name],
            *(spread(rows, field, 1) for field in ("sets", "numbers", "seconds")),
        ]
        for (size, name), rows in sorted(groups.items())
    ]
    header = ["Numbers in a set", "Method", "Sets right, %", "Numbers in place, %", "CPU seconds"]
    return table(header, lines)


def steepness() -> str:
    rows = matching("sorting_mnist", r"tuning, (\d+), steepness (.+)")
    lines = sorted((int(size), float(value), row["numbers"]) for size, value, row in rows)
    return table(["Numbers in a set", "Steepness", "Numbers in place, %"], lines)
