"""`NSRPropagation` learns five graph algorithms from final values, and is checked against scipy.

Training is on 20 directed graphs of 5 nodes. The test graph is undirected, with 100,000 nodes,
three edges for each and weights up to 1e6; for components it has half an edge for each.
"""

import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import keras
import numpy as np
from scipy.sparse import csgraph, csr_array

import keras_nsr
from benchmarks.harness import Results
from benchmarks.speed_clock import peak_mb
from keras_nsr.tasks import graphs

LARGEST = 10**6


def learn(x: list[np.ndarray], y: np.ndarray) -> tuple[keras.Model, int]:
    """The hardened model, and the starts that it took."""
    inputs = [keras.Input(array.shape[1:], dtype="float32") for array in x[:2]]
    inputs += [keras.Input((), dtype="int32") for _ in x[2:]]
    model = keras.Model(inputs, keras_nsr.NSRPropagation()(inputs))
    model.compile("adam", "mae")
    history = keras_nsr.train(model, x, y, batch_size=None, starts=64, verbose=0)
    return keras_nsr.harden(model, x, y), history.params["starts"]


def test_graph(name: str, nodes: int, rng: np.random.Generator) -> graphs.Graph:
    """Without loops or parallel edges, whose weights scipy would add up."""
    edges = nodes // 2 if name == "components" else 3 * nodes
    ends = np.unique(np.sort(rng.integers(nodes, size=(edges, 2))), axis=0)
    ends = ends[ends[:, 0] != ends[:, 1]]
    return graphs.undirected(nodes, ends, rng.integers(1, LARGEST + 1, len(ends)))


def by_scipy(name: str, graph: graphs.Graph, source: int) -> np.ndarray:
    def matrix(weights: np.ndarray) -> csr_array:
        return csr_array((weights, (graph.senders, graph.receivers)), (graph.nodes,) * 2)

    if name in ("shortest", "hops"):
        return csgraph.dijkstra(matrix(graph.weights), indices=source, unweighted=name == "hops")
    if name == "components":
        _, labels = csgraph.connected_components(matrix(graph.weights))
        return np.unique(labels, return_index=True)[1][labels]
    if name == "widest":
        lacking = minimax(matrix(LARGEST + 1 - graph.weights), source)
        widths = np.maximum(LARGEST + 1 - lacking, 0)
        return np.where(np.arange(graph.nodes) == source, np.inf, widths)
    return minimax(matrix(graph.weights), source)


def minimax(matrix: csr_array, source: int) -> np.ndarray:
    """The heaviest edge on each node's path in a minimum spanning tree."""
    tree = csgraph.minimum_spanning_tree(matrix)
    tree = csr_array(tree + tree.T)
    order, parents = csgraph.breadth_first_order(tree, source)
    heaviest = np.full(len(parents), np.inf)
    heaviest[source] = 0
    for node, weight in zip(order[1:], tree[parents[order[1:]], order[1:]], strict=True):
        heaviest[node] = max(heaviest[parents[node]], weight)
    return heaviest


def inputs_for(graph: graphs.Graph, initial: np.ndarray, with_paths: bool) -> list[np.ndarray]:
    """With paths, a value is a distance and a predecessor, and an edge knows its sender."""
    if with_paths:
        values = np.column_stack([initial, np.full(graph.nodes, -1)])
        features = np.column_stack([graph.weights, graph.senders])
    else:
        values, features = initial[:, None], graph.weights[:, None]
    return [values, features, graph.senders, graph.receivers]


def paths_are_shortest(graph: graphs.Graph, found: np.ndarray, distances: np.ndarray) -> bool:
    """Whether each node that is reached, apart from the source, names the end of a tight edge."""
    is_tight = distances[graph.senders] + graph.weights == distances[graph.receivers]
    is_named = is_tight & (found[graph.receivers] == graph.senders)
    is_reached = np.isfinite(distances) & (distances > 0)
    has_edge = np.isin(np.arange(graph.nodes), graph.receivers[is_named])
    return bool(has_edge[is_reached].all() and (found[~is_reached] == -1).all())


def training_set(name: str, with_paths: bool, rng: np.random.Generator) -> tuple[Any, np.ndarray]:
    graph, initial, final = graphs.final_values(graphs.ALGORITHMS[name], rng)
    if not with_paths:
        return inputs_for(graph, initial, False), final[:, None]
    # Of several shortest paths, nothing says which to name. So all but one are made longer.
    is_tight = final[graph.senders] + graph.weights == final[graph.receivers]
    is_tight &= final[graph.receivers] < initial[graph.receivers]
    reached, first = np.unique(graph.receivers[is_tight], return_index=True)
    chosen = np.flatnonzero(is_tight)[first]
    is_tight[chosen] = False
    graph = graph._replace(weights=graph.weights + is_tight)
    x = inputs_for(graph, initial, True)
    x[1][:, 1] %= 5  # each small graph numbers its own nodes
    predecessors = np.full(graph.nodes, -1)
    predecessors[reached] = x[1][chosen, 1]
    return x, np.column_stack([final, predecessors])


def run(name: str, with_paths: bool, nodes: int, seed: int) -> dict[str, Any]:
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    began = time.process_time()
    model, starts = learn(*training_set(name, with_paths, rng))
    training = time.process_time() - began

    graph = test_graph(name, nodes, rng)
    source = int(graph.senders[0])
    initial = graphs.ALGORITHMS[name].initial(nodes, source)
    began = time.process_time()
    found = keras.ops.convert_to_numpy(model(inputs_for(graph, initial, with_paths)))
    solving = time.process_time() - began

    expected = by_scipy(name, graph, source)
    is_right = np.array_equal(found[:, 0], expected)
    if with_paths:
        is_right &= paths_are_shortest(graph, found[:, 1], expected)
    return {
        "is_right": is_right,
        "starts": starts,
        "training": training,
        "solving": solving,
        "peak_mb": peak_mb(),
    }


def row(name: str, with_paths: bool, nodes: int, seeds: range) -> dict[str, Any]:
    """Each seed has a new process, as every model that is traced adds to the peak memory."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        runs = list(pool.map(partial(run, name, with_paths, nodes), seeds))
    return {
        "solved": sum(one["is_right"] for one in runs),
        "seeds": len(seeds),
        "most_starts": max(one["starts"] for one in runs),
        "median_training_seconds": round(statistics.median(one["training"] for one in runs), 1),
        "most_solving_seconds": round(max(one["solving"] for one in runs), 1),
        "peak_gb": round(max(one["peak_mb"] for one in runs) / 1024, 2),
    }


if __name__ == "__main__":
    results = Results("propagation", __doc__)
    nodes, seeds = 1_000 if results.quick else 100_000, results.seeds(3)
    for name in graphs.ALGORITHMS:
        results.measure(name, row, name, False, nodes, seeds)
    results.measure("predecessors", row, "shortest", True, nodes, seeds)
