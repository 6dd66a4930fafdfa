"""The layers under Keras's defaults, beside version 0.1.0."""

from benchmarks.report.tables import count, load, matching, table

SCALES = ("±10", "1e5", "[0, 1)")


def _change(key: str) -> str:
    rows = load("drop_in")
    return " → ".join(count(rows.get(f"{version}, {key}")) for version in ("0.1.0", "now"))


def by_fit() -> str:
    tasks = [task for task, _ in matching("drop_in", r"now, fit, (.+), ±10")]
    return table(
        ["Task", "Integers in ±10", "Integers to 1e5", "Floats in [0, 1)"],
        ([f"`{task}`", *(_change(f"fit, {task}, {scale}") for scale in SCALES)] for task in tasks),
    )


def by_starts() -> str:
    return table(
        ["Task", "Right", "Most starts", "Median seconds"],
        (
            [f"`{task}`", _change(f"starts, {task}"), row["most_starts"], row["seconds"]]
            for task, row in matching("drop_in", r"now, starts, (.+)")
        ),
    )


def warnings() -> str:
    lines = []
    for version in ("0.1.0", "now"):
        rows = [row for (row,) in matching("drop_in", rf"{version}, .+")]
        fields = ("seeds", "solved", "silently_wrong", "right_but_warned")
        if rows:
            lines.append([version.capitalize(), *(sum(row[f] for row in rows) for f in fields)])
    return table(["Version", "Runs", "Right", "Wrong with no warning", "Right with one"], lines)
