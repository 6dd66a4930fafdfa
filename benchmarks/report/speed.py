"""`train` against eager PyTorch, throughput, and larger inputs."""

from benchmarks.report.tables import NotRun, Row, count, load, matching, table


def _values(row: Row, *fields: str) -> list[str]:
    return [f"{row[field]:g}" if field in row else "" for field in fields]


def _yes(value: bool) -> str:
    return "yes" if value else "no"


def versions() -> str:
    if not (row := load("speed").get("machine")):
        raise NotRun
    return f"Keras {row['keras']}, TensorFlow {row['tensorflow']} and PyTorch {row['torch']}."


def step() -> str:
    return table(
        ["Task", "PyTorch, ms", "`train`, ms", "Ratio", "Compilation, seconds"],
        (
            [task, *_values(row, "torch_ms", "train_ms", "speedup", "compile_seconds")]
            for task, row in matching("speed", r"step, (.+)")
        ),
    )


def whole_budget() -> str:
    fields = ("ours_seconds", "paper_seconds_extrapolated", "speedup")
    return table(
        ["Task", "Our steps", "Solved", "Paper's steps", "Ours, s", "Paper's, s", "Ratio"],
        (
            [
                task,
                f"{row['ours_steps']:,}",
                count(row, "ours_solved"),
                f"{row['paper_steps']:,}",
                *_values(row, *fields),
            ]
            for task, row in matching("speed", r"solved, (.+)")
        ),
    )


def stopped_early() -> str:
    def steps(row: Row) -> str:
        found, limit = row["torch_first_solved_step"], row["torch_steps_limit"]
        return "; ".join(f"{n:,}" if n else f"over {limit:,}" for n in found)

    return table(
        ["Task", "PyTorch's steps, by seed", "Seconds", "Ratio to ours"],
        (
            [task, steps(row), *_values(row, "torch_seconds_run", "speedup_if_stopped_early")]
            for task, row in matching("speed", r"solved, (.+)")
        ),
    )


def whole_recipe() -> str:
    runs = {  # the fields for: solved, seconds and ratio
        "PyTorch, the paper's recipe": ("paper_solved", "paper_seconds", ""),
        "`train`": ("ours_solved", "ours_seconds", "speedup"),
        "`train(jit_compile=True)`": (
            "ours_solved_with_xla",
            "ours_seconds_with_xla",
            "speedup_with_xla",
        ),
        "PyTorch, cross-entropy and Adam at 0.1, stopped once solved": (
            "torch_fast_solved",
            "torch_fast_seconds",
            "torch_fast_speedup",
        ),
    }
    return table(
        ["Run", "Solved", "Seconds", "Ratio"],
        (
            [title, _yes(row[solved]), *_values(row, *figures)]
            for (row,) in matching("speed", "whole recipe, comparison")
            for title, (solved, *figures) in runs.items()
            if solved in row
        ),
    )


def throughput() -> str:
    return table(
        ["Layer", "Million rows a second", "With XLA"],
        (
            [layer, *_values(row, "million_rows_per_second", "million_rows_per_second_with_xla")]
            for layer, row in matching("speed_scaling", r"throughput, (.+)")
        ),
    )


def scaling() -> str:
    fields = ("train_seconds", "harden_seconds", "soft_ms", "hardened_ms", "peak_mb")
    return table(
        ["Input", "`train`, s", "`harden`, s", "Soft, ms", "Hardened, ms", "Peak MB", "Exact"],
        (
            [name, *_values(row, *fields), _yes(row["exact"])]
            for name, row in matching("speed_scaling", r"((?:table|sequence|graph), .+)")
        ),
    )


def interfaces() -> str:
    """Our seconds, and in brackets how many times as fast that is as the peer."""

    def cell(row: Row, interface: str) -> str:
        if interface not in row:
            return ""
        ours, peer = row[interface]
        return f"{ours:.2g} ({float(f'{peer / ours:.2g}'):g})"

    rows = load("interfaces")
    settings = [f"{name}, {size}" for name in ("tensorflow", "jax") for size in ("small", "large")]
    return table(
        ["Feature", "Interface", "TensorFlow, small", "Large", "JAX, small", "Large"],
        (
            [
                feature.capitalize(),
                interface,
                *(cell(rows.get(f"{feature}, {setting}", {}), interface) for setting in settings),
            ]
            for feature, row in matching("interfaces", f"(.+), {settings[0]}")
            for interface in row
        ),
    )
