"""A neural CPU learns an algorithm from inputs and outputs, and states its time complexity."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from output import writable_folder

import keras_nsr
from keras_nsr.tasks import algorithms

# "sort" takes any numbers. The others take digits, as in the MRCN paper.
TASKS = {**algorithms.PAPER, "digit-sort": algorithms.PAPER["sort"]}


def plot_steps(axes: Axes, result: keras_nsr.Estimate) -> None:
    if result.is_law:
        sizes = np.linspace(min(result.steps) - 1, max(result.steps) + 1)
        axes.plot(sizes, result.fit.predict(sizes), label=str(result.formula))
        label = "counted"
    elif result.failed_at is None:
        label = "counted; not checked on longer inputs"
    else:
        label = f"counted; no law, as it fails at n = {result.failed_at}"
    axes.plot(list(result.steps), list(result.steps.values()), "o", label=label)
    if result.mean_steps:
        axes.plot(list(result.mean_steps), list(result.mean_steps.values()), "s", label="mean")
    axes.legend()
    axes.set(xlabel="n", ylabel="steps", title="Steps to the answer")


def plot_heads(axes: Axes, result: keras_nsr.Estimate, lists: list[list[int]]) -> None:
    cells = np.array([step.cells[0] for step in result.machine.trace(np.array([lists]))])
    columns = result.machine.cell.layout.columns
    for head, column in enumerate(columns):
        label = f"reads input {column + 1}" if column < len(lists) else "writes"
        # Slightly apart, as heads often move together.
        path = cells[:, head] + 0.1 * (head - (len(columns) - 1) / 2)
        axes.plot(range(1, len(cells) + 1), path, "o-", markersize=4, label=label)
    axes.legend()
    axes.set(xlabel="step", ylabel="cell", title=f"The heads at n = {len(lists[0])}")


def plot_sorting(axes: Axes, result: keras_nsr.Estimate, items: list[int]) -> None:
    n = len(items)
    outputs = [result.program.after(step, [items], n).output for step in range(result.steps[n] + 1)]
    ranks = np.searchsorted(sorted(items), outputs)
    image = axes.imshow(ranks.T, aspect="auto", origin="lower")
    axes.figure.colorbar(image, label="rank of the number")
    axes.set(xlabel="step", ylabel="cell", title="The list being sorted")


def print_other_sorts(lengths: list[int], rng: np.random.Generator) -> None:
    counters = {
        "Quicksort's comparisons and swaps": algorithms.quicksort_operations,
        "Bubble sort's comparisons": algorithms.bubble_sort_comparisons,
    }
    for name, count in counters.items():
        means = [np.mean([count(list(rng.permutation(n))) for _ in range(2000)]) for n in lengths]
        print(f"{name}, on average: {', '.join(f'{mean:.1f}' for mean in means)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, default="add")
    parser.add_argument("--out", type=Path, default=Path("out/complexity"), metavar="DIR")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    args = parser.parse_args()
    out = writable_folder(parser, args.out)

    function, inputs, lengths = TASKS[args.task]
    on_values = args.task == "sort"
    result = keras_nsr.estimate_complexity(
        function, inputs=inputs, lengths=lengths, symbols=None if on_values else 10, seed=args.seed
    )
    if not result.learned or (on_values and result.program is None):
        raise SystemExit(str(result))
    if result.program is not None:
        print(result.program, end="\n\n")
    print(result)
    rng = np.random.default_rng(args.seed)
    if on_values:
        print_other_sorts(list(lengths), rng)
    lists = rng.integers(10**6 if on_values else 10, size=(inputs, lengths[-1])).tolist()
    print(f"{args.task}({', '.join(map(str, lists))}) = {result.run(*lists)}")

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    panels = figure.subplots(1, 2)
    plot_steps(panels[0], result)
    if on_values:
        plot_sorting(panels[1], result, lists[0])
    else:
        plot_heads(panels[1], result, lists)
    for axes in panels:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
    figure.savefig(out / f"{args.task}.png")
    result.model.save(out / f"{args.task}.keras")
    print(f"Wrote {args.task}.png and {args.task}.keras to {out}")


if __name__ == "__main__":
    main()
