"""Each recipe beside itself with one part switched off."""

from benchmarks.report.tables import NOT_RUN, Row, count, load, matching, table

BY_FIT = ("untrained", "no labels")
STAGES = {
    "untrained": "Untrained",
    "no stages": "Plain gradient descent, in place of the stages",
    "no first stage": "Without the first stage",
    "no descent in the second": "The second by search alone",
    "no search": "The second without annealing",
    "no third stage": "Without the third stage",
}


def _pooled(benchmark: str, pattern: str, field: str = "solved") -> str:
    rows = [row for *_, row in matching(benchmark, pattern)]
    runs = sum(row.get("seeds", 1) for row in rows)
    return f"{sum(row[field] for row in rows)}/{runs}" if rows else ""


def untrained() -> str:
    # Each group of controls, with its title, and the rows that it stands beside.
    groups = {
        "drop_in": ("Layers combined, by `train(starts=32)`", "drop_in", "starts, .+"),
        "sequences": ("Cells for a minimum, a count or a sum", "sequences", ".+"),
        "propagation": ("Graph algorithms", "propagation", "(?!predecessors).+"),
        "shortest_paths": ("Shortest paths in TF-GNN", "shortest_paths", "exact", "random"),
        "programs, every step": ("Loops", "programs", "every step, .+"),
        "programs, function": ("Functions", "programs", "function, .+"),
        "noisy_labels": ("Rates, from rounded labels", "noisy_labels", ".+, rounded"),
        "sorting": ("Sorting", "sorting", "learning, .+"),
        "tokens": ("Automata on tokens", "tokens", "(?!arithmetic).+"),
        "fit": ("Tables and automata on images", "reading", "MNIST, fit, .+", "exact"),
        "addition": ("Long addition, with the LeNet", "addition", "LeNet, .+", "exact"),
    }
    return table(
        ["Tasks", "Trained", "Untrained", "Trained, and hardened without labels"],
        (
            [title, _pooled(*trained), *(_pooled("controls", f"{name}, .+, {c}") for c in BY_FIT)]
            for name, (title, *trained) in groups.items()
            if _pooled("controls", f"{name}, .+")
        ),
    )


def stages() -> str:
    def cell(row: Row | None) -> str:
        digits = "".join(f", {share:.1f}%" for share in (row or {}).get("digits", ()))
        return count(row) + digits if row else NOT_RUN

    rows, whole = load("controls"), load("reading")
    tasks = [name for name, _ in matching("controls", "train, (.+), no stages")]
    lines = [
        [title, *(cell(rows.get(f"train, {task}, {control}")) for task in tasks)]
        for control, title in STAGES.items()
    ]
    firsts = (whole[f"MNIST, train, {task}, seed 0"] for task in tasks)
    lines.append(["All three stages", *(f"{x['exact']:d}/1, {x['digits']:.1f}%" for x in firsts)])
    return table(["Training", *map(str.capitalize, tasks)], lines if tasks else [])


def mips() -> str:
    titles = {"no search": "Gradient descent alone", "no descent": "Search alone", "whole": "Both"}
    counts = [_pooled("controls", f"mips, .+, {control}") for control in titles]
    return table(titles.values(), [counts] if any(counts) else [])
