"""`NSRSort`."""

from benchmarks.report.tables import count, matching, table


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
