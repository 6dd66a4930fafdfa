"""Programs: loops and functions, MIPS, graph algorithms, and a hardened cell's speed."""

import statistics

from benchmarks.report.tables import NOT_RUN, Row, count, load, matching, table


def _seconds(row: Row | None) -> str:
    return f"{row['median_seconds']} ({row['most_seconds']})" if row else NOT_RUN


def loops() -> str:
    headings = {
        "every step": "From every step",
        "last output": "From the last output",
        "mixed lengths": "Likewise, of mixed lengths",
    }
    header = ["Loop"]
    for heading in headings.values():
        header += [heading, "Seconds"]
    lines = []
    for name, _ in matching("programs", r"every step, (.+)"):
        line = [name.capitalize()]
        for labels in headings:
            row = load("programs").get(f"{labels}, {name}")
            line += [count(row), _seconds(row)]
        lines.append(line)
    return table(header, lines)


def functions() -> str:
    return table(
        ["Function", "Right", "Seconds"],
        (
            [f"`{name}`", count(row), _seconds(row)]
            for name, row in matching("programs", r"function, (.+)")
        ),
    )


def operations() -> str:
    lines = []
    for name, oracle in matching("programs", r"every step, (.+)"):
        rows = [row for _, row in matching("programs", rf"(.+), {name}")]
        counts = [number for row in rows for number in row.get("operations", [])]
        if counts:
            ours = f"{statistics.median(counts):g} ({max(counts)})"
            lines.append([name.capitalize(), ours, oracle["oracle_operations"]])
    return table(["Loop", "Operations", "Those of its oracle"], lines)


def parts() -> str:
    return table(
        ["Task", "Starts that gradient descent made exact", "Annealing alone", "Both"],
        (
            [
                name.capitalize(),
                count(row, "exact_starts", "starts"),
                count(row, "annealing"),
                count(row, "both"),
            ]
            for name, row in matching("program_parts", r"(.+)")
        ),
    )


def mips() -> str:
    rows = load("mips")
    solved = [row["seconds"] for row in rows.values() if row["solved"]]
    misses = "; ".join(name for name, row in rows.items() if not row["solved"])
    if not solved:
        return table([], [])
    columns = {
        "Solved": f"{len(solved)} of {len(rows)}",
        "Within a minute": sum(seconds < 60 for seconds in solved),
        "Median seconds": round(statistics.median(solved), 1),
        "Slowest, solved or not": max(row["seconds"] for row in rows.values()),
        "Missed": misses,
    }
    return table(columns, [columns.values()])


def propagation() -> str:
    fields = ("most_starts", "median_training_seconds", "most_solving_seconds", "peak_gb")
    return table(
        ["Algorithm", "Right", "Most starts", "Training, s", "Slowest solving, s", "Peak GB"],
        (
            [name.capitalize(), count(row), *(row[field] for field in fields)]
            for name, row in matching("propagation", r"(.+)")
        ),
    )


def cell_speed() -> str:
    rows = load("cell_speed")
    settings = [f"{mode}, {length}" for mode in ("graph", "XLA") for length in (1000, 10000)]

    def pair(row: Row) -> str:
        return f"{row['ours']} / {row['simple_rnn']}"

    return table(
        ["Loop", "1,000 items", "10,000", "1,000, with XLA", "10,000, with XLA"],
        (
            [name.capitalize(), *(pair(rows[f"{name}, {setting}"]) for setting in settings)]
            for name, _ in matching("cell_speed", r"(.+), graph, 1000")
        ),
    )


def noisy_labels() -> str:
    return table(
        ["Rule", "Labels", "Right, with no warning", "Wrong, with no warning"],
        (
            [task.capitalize(), labels.capitalize(), count(row), row["silently_wrong"]]
            for task, labels, row in matching("noisy_labels", r"(.+), (\w+)")
        ),
    )
