"""The model of examples/shortest_paths.py against scipy's Dijkstra, on large graphs."""

import resource
import time
import warnings
from functools import cache
from typing import Any

import graph_model
import numpy as np
from shortest_paths import reference

import keras_nsr
from benchmarks.harness import Results
from keras_nsr.tasks import graphs


def random_graph(nodes: int, rng: np.random.Generator) -> graphs.Graph:
    """Three undirected edges per node, with weights up to 1e6."""
    return graphs.random_graph(nodes, 10**6, rng, extra=2 * nodes)


def star(leaves: int, rng: np.random.Generator) -> graphs.Graph:
    ends = np.stack([np.zeros(leaves, int), np.arange(1, leaves + 1)], axis=1)
    return graphs.undirected(leaves + 1, ends, rng.integers(1, 10**6, leaves))


@cache
def first_model() -> Any:
    """Trained once, as each training adds to the process's peak memory."""
    return graph_model.learn(0, verbose=0)[0]


def cost(nodes: int) -> dict[str, Any]:
    model = first_model()
    graph = random_graph(nodes, np.random.default_rng(0))
    start = time.perf_counter()
    _, iterations = graph_model.solve(model, graph, 0)
    return {
        "iterations": iterations,
        "seconds": round(time.perf_counter() - start, 1),
        "peak_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2),
    }


def solved(nodes: int, seeds: range) -> dict[str, Any]:
    counts = dict.fromkeys(("random", "star", "restarts"), 0)
    for seed in seeds:
        model, restarts = graph_model.learn(seed, verbose=0)
        counts["restarts"] += restarts
        rng = np.random.default_rng(seed)
        for name, graph in {"random": random_graph(nodes, rng), "star": star(10_000, rng)}.items():
            counts[name] += np.array_equal(
                graph_model.solve(model, graph, 1)[0], reference(graph, 1)
            )
    return {**counts, "seeds": len(seeds)}


if __name__ == "__main__":
    warnings.simplefilter("ignore", keras_nsr.HardeningWarning)
    results = Results("shortest_paths", __doc__)
    most = 1_000 if results.quick else 100_000
    for nodes in (most // 10, most):  # first, while the peak memory is theirs alone
        results.measure(f"time, {nodes} nodes", cost, nodes)
    results.measure("exact", solved, most, results.seeds(5))
