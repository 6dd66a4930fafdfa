"""`harden` and `learn_rule`."""

from benchmarks.report.tables import count, load, matching, table

KINDS = {
    "one": "One comparison among 32 columns",
    "5% flipped": "The same, 5% of the labels flipped",
    "2% true": "The same, 2% of the labels true",
    "threshold": "A threshold, among 8 columns",
    "two": "Two comparisons joined by and/or, among 8 columns",
    "three": "Three, likewise",
}


def solved() -> str:
    rows = load("rules")
    return table(
        ["Rule", "One layer, soft", "One layer, hardened", "`learn_rule`"],
        (
            [
                title,
                *(count(rows.get(f"layer, {kind}"), form) for form in ("soft", "hardened")),
                count(rows.get(f"learn_rule, {kind}")),
            ]
            for kind, title in KINDS.items()
            if rows
        ),
    )


def time_to_learn() -> str:
    return table(
        ["Table", "Rule found", "Seconds", "Peak GB"],
        (
            [name, f"`{row['rule']}`", row["seconds"], row["peak_gb"]]
            for name, row in matching("rules", r"time, (.+)")
        ),
    )


def beside_others() -> str:
    rows = load("tables")

    def shares(method: str, kind: str) -> str:
        row = rows.get(f"{method}, {kind}")
        return f"{row['in_range']:g} / {row['extrapolating']:g}" if row else ""

    methods = ["learn_rule", "tree", "RIPPER", "Operon"]
    return table(
        ["Rule", "Ours, all right", "Our seconds", "Ours", "Tree", "RIPPER", "Operon"],
        (
            [
                kind.capitalize(),
                count(row),
                f"{row['median_seconds']:.1f} ({row['most_seconds']})",
                *(shares(method, kind) for method in methods),
            ]
            for kind, row in matching("tables", r"learn_rule, (.+)")
        ),
    )


def logs() -> str:
    return table(
        ["Rule", "All right", "Called exact", "Median seconds"],
        (
            [kind.capitalize(), count(row), f"{row['exact']}/{row['seeds']}", row["median_seconds"]]
            for kind, row in matching("tables", r"log, (.+)")
        ),
    )


def false_exact() -> str:
    parts = list(load("false_exact").values())
    totals = [sum(part[name] for part in parts) for name in ("tables", "exact", "refused")]
    rows = sorted(case["rows"] for part in parts for case in part["wrong"])
    return table(
        [
            "Tables",
            "Called exact",
            "Of those, refuse a fresh row",
            "Wrong",
            "Rows of the wrong ones",
        ],
        [[*totals, len(rows), ", ".join(map(str, rows))]] if parts else [],
    )


def time_to_predict() -> str:
    return table(
        ["Columns", "`Dense(1)`, ms", "Hardened, ms", "Soft, ms"],
        (
            [columns, row["dense_ms"], row["hardened_ms"], row["soft_ms"]]
            for columns, row in matching("rules", r"time to predict, (\d+) columns")
        ),
    )
