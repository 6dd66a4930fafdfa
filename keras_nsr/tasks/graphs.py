"""Random weighted graphs, and Bellman-Ford's steps on them."""

import heapq
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Graph(NamedTuple):
    """Directed edges between nodes `0 .. nodes - 1`."""

    nodes: int
    senders: np.ndarray
    receivers: np.ndarray
    weights: np.ndarray


def undirected(nodes: int, ends: np.ndarray, weights: np.ndarray) -> Graph:
    """From `ends` of shape `(edges, 2)`, with each edge in both directions."""
    a, b = ends.T
    return Graph(nodes, np.concatenate([a, b]), np.concatenate([b, a]), np.tile(weights, 2))


def random_graph(nodes: int, largest: int, rng: np.random.Generator, extra: int = 1) -> Graph:
    """A random tree plus `extra` random edges, with whole weights from 1 to `largest`."""
    children = np.arange(1, nodes)
    tree = np.stack([rng.integers(children), children], axis=1)
    ends = rng.permutation(nodes)[np.concatenate([tree, rng.integers(nodes, size=(extra, 2))])]
    return undirected(nodes, ends, rng.integers(1, largest + 1, len(ends)))


def relax(graph: Graph, distances: list[float]) -> list[float]:
    """One iteration of Bellman-Ford."""
    after = list(distances)
    for sender, receiver, weight in zip(*(part.tolist() for part in graph[1:]), strict=True):
        after[receiver] = min(after[receiver], distances[sender] + weight)
    return after


def training_steps(rng: np.random.Generator) -> list[tuple[Graph, list[float], list[float]]]:
    """Every iteration on the paper's ten 10-node graphs: the graph, before, and after.

    A node not yet reached has a distance just beyond the largest real one.
    """
    steps = []
    for _ in range(10):
        graph = random_graph(10, 10, rng)
        final = [0.0] + [np.inf] * 9
        while (after := relax(graph, final)) != final:
            final = after
        before = [0.0] + [max(final) + 1] * 9
        while (after := relax(graph, before)) != before:
            steps.append((graph, before, after))
            before = after
    return steps


class Algorithm(NamedTuple):
    """A rule of Bellman-Ford's kind, in plain Python.

    Attributes:
        message: From the sender's value and the edge's weight.
        best: `min` or `max`.
        source: The source's first value. `None` if every node starts from its own number.
        others: The first value of the other nodes.
    """

    message: Callable[[float, float], float]
    best: Callable[[float, float], float]
    source: float | None = 0.0
    others: float = math.inf

    def initial(self, nodes: int, source: int = 0) -> np.ndarray:
        if self.source is None:
            return np.arange(nodes, dtype="float64")
        return np.where(np.arange(nodes) == source, self.source, self.others)

    def final(self, graph: Graph, initial: np.ndarray) -> np.ndarray:
        """The values once no message changes any, by Dijkstra's method."""
        leaving = defaultdict(list)
        for sender, receiver, weight in zip(*(part.tolist() for part in graph[1:]), strict=True):
            leaving[sender].append((receiver, weight))
        values, sign = initial.tolist(), 1 if self.best is min else -1
        queue = sorted((sign * value, node) for node, value in enumerate(values))
        while queue:
            rank, sender = heapq.heappop(queue)
            for receiver, weight in leaving[sender] if rank == sign * values[sender] else []:
                message = self.message(values[sender], weight)
                if sign * message < sign * values[receiver]:
                    values[receiver] = message
                    heapq.heappush(queue, (sign * message, receiver))
        return np.array(values)


ALGORITHMS = {
    "shortest": Algorithm(operator.add, min),
    "widest": Algorithm(min, max, source=math.inf, others=0.0),
    "minimax": Algorithm(max, min),
    "hops": Algorithm(lambda hops, weight: hops + 1, min),
    "components": Algorithm(lambda label, weight: label, min, source=None),
}


def joined(parts: Sequence[Graph]) -> Graph:
    """The graphs as one, with their nodes numbered on."""
    firsts = np.cumsum([0, *(part.nodes for part in parts)])
    offsets = np.repeat(firsts[:-1], [len(part.weights) for part in parts])
    return Graph(
        int(firsts[-1]),
        np.concatenate([part.senders for part in parts]) + offsets,
        np.concatenate([part.receivers for part in parts]) + offsets,
        np.concatenate([part.weights for part in parts]),
    )


def final_values(
    algorithm: Algorithm, rng: np.random.Generator, count: int = 20, nodes: int = 5
) -> tuple[Graph, np.ndarray, np.ndarray]:
    """Small directed graphs as one, with the first and the final values of their nodes.

    Weights are from 1 to 10, and an infinity stands as a number just beyond the real ones.
    """
    parts, initial = [], []
    for _ in range(count):
        senders, receivers = rng.integers(nodes, size=(2, 2 * nodes))
        parts.append(Graph(nodes, senders, receivers, rng.integers(1, 11, len(senders))))
        initial.append(rng.permutation(algorithm.initial(nodes)))
    graph, first = joined(parts), np.concatenate(initial)
    final = algorithm.final(graph, first)
    infinity = max(final[np.isfinite(final)].max(), graph.weights.max()) + 1
    return graph, np.minimum(first, infinity), np.minimum(final, infinity)
