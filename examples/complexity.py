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


def plot_steps(axes: Axes, result: keras_nsr.Estimate) -> None:
    if result.failed_at is None:
        sizes = np.linspace(min(result.steps) - 1, max(result.steps) + 1)
        axes.plot(sizes, result.fit.predict(sizes), label=str(result.formula))
        label = "counted"
    else:
        label = f"counted; no law, as it fails at n = {result.failed_at}"
    axes.plot(list(result.steps), list(result.steps.values()), "o", label=label)
    axes.set(xlabel="n", ylabel="steps", title="Steps to the answer")


def plot_heads(axes: Axes, result: keras_nsr.Estimate, lists: list[list[int]]) -> None:
    cells = np.array([step.cells[0] for step in result.machine.trace(np.array([lists]))])
    columns = result.machine.cell.layout.columns
    for head, column in enumerate(columns):
        label = f"reads input {column + 1}" if column < len(lists) else "writes"
        # Slightly apart, as heads often move together.
        path = cells[:, head] + 0.1 * (head - (len(columns) - 1) / 2)
        axes.plot(range(1, len(cells) + 1), path, "o-", markersize=4, label=label)
    axes.set(xlabel="step", ylabel="cell", title=f"The heads at n = {len(lists[0])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=algorithms.PAPER, default="add")
    parser.add_argument("--out", type=Path, default=Path("out/complexity"), metavar="DIR")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    args = parser.parse_args()
    out = writable_folder(parser, args.out)

    function, inputs, lengths = algorithms.PAPER[args.task]
    result = keras_nsr.estimate_complexity(function, inputs=inputs, lengths=lengths, seed=args.seed)
    if not result.learned:
        raise SystemExit(str(result))
    print(result)
    lists = np.random.default_rng(args.seed).integers(10, size=(inputs, lengths[-1])).tolist()
    print(f"{args.task}({', '.join(map(str, lists))}) = {result.run(*lists)}")

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    panels = figure.subplots(1, 2)
    plot_steps(panels[0], result)
    plot_heads(panels[1], result, lists)
    for axes in panels:
        axes.legend()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
    figure.savefig(out / f"{args.task}.png")
    result.model.save(out / f"{args.task}.keras")
    print(f"Wrote {args.task}.png and {args.task}.keras to {out}")


if __name__ == "__main__":
    main()
