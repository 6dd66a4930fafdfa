"""The layers under Keras's defaults."""

from benchmarks.report.tables import count, load, matching, table

SCALES = ("±10", "1e5", "[0, 1)")


def by_fit() -> str:
    rows = load("drop_in")
    return table(
        ["Task", "Integers in ±10", "Integers to 1e5", "Floats in [0, 1)"],
        (
            [f"`{task}`", *(count(rows.get(f"fit, {task}, {scale}")) for scale in SCALES)]
            for task, _ in matching("drop_in", r"fit, (.+), ±10")
        ),
    )


def by_starts() -> str:
    return table(
        ["Task", "Right", "Most starts", "Median seconds"],
        (
            [f"`{task}`", count(row), row["most_starts"], row["seconds"]]
            for task, row in matching("drop_in", r"starts, (.+)")
        ),
    )


def warnings() -> str:
    rows = load("drop_in").values()
    fields = ("seeds", "solved", "silently_wrong", "right_but_warned")
    totals = [sum(row[field] for row in rows) for field in fields]
    header = ["Runs", "Right", "Wrong with no warning", "Right with one"]
    return table(header, [totals] if rows else [])
