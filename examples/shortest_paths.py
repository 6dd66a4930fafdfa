"""A graph network learns a graph algorithm from the final values on small graphs.

It then solves a graph that it has not seen: by default Knuth's, of the characters in Les
Misérables, from networkx. Each node gets the length of its shortest path from the source, the
narrowest edge on its widest path, its hops, or the number of the first node in its component.
"""

import argparse
import unicodedata
import warnings
from pathlib import Path

import edge_list
import graph_model
import matplotlib
import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from output import writable_folder
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

import keras_nsr
from keras_nsr.tasks import graphs

ALGORITHMS = ["shortest", "widest", "hops", "components"]
DRAW_UP_TO = 100  # nodes


def les_miserables(directed: bool = False) -> tuple[graphs.Graph, list[str]]:
    """Directed, an edge leads from the character who is listed first."""
    network = nx.les_miserables_graph()
    edges = np.array(list(nx.convert_node_labels_to_integers(network).edges(data="weight")))
    if directed:
        return graphs.Graph(len(network), *edges.T), list(network)
    return graphs.undirected(len(network), edges[:, :2], edges[:, 2]), list(network)


def reference(graph: graphs.Graph, source: int, algorithm: str = "shortest") -> np.ndarray:
    """The answer by scipy, or for the widest paths, which it lacks, by plain Python."""
    if algorithm == "widest":
        rule = graphs.ALGORITHMS[algorithm]
        return rule.final(graph, rule.initial(graph.nodes, source))
    # scipy would add parallel edges up, so it gets the lightest of each.
    edges = pd.Series(graph.weights).groupby([graph.senders, graph.receivers]).min()
    ends = [edges.index.get_level_values(end) for end in (0, 1)]
    matrix = csr_array((edges.to_numpy(float), ends), (graph.nodes,) * 2)
    if algorithm == "components":
        _, labels = connected_components(matrix, directed=False)
        return np.unique(labels, return_index=True)[1][labels]
    return dijkstra(matrix, indices=source, unweighted=algorithm == "hops")


def draw(graph: graphs.Graph, names: list[str], distances: np.ndarray, path: Path) -> None:
    network = nx.Graph(list(zip(graph.senders.tolist(), graph.receivers.tolist(), strict=True)))
    figure = Figure(figsize=(12, 9), layout="constrained")
    with matplotlib.rc_context({"text.parse_math": False}):  # a name may hold a dollar sign
        nx.draw(
            network,
            nx.kamada_kawai_layout(network),
            figure.subplots(),
            labels={node: f"{names[node]}\n{distances[node]:g}" for node in network},
            node_color=np.ma.masked_invalid(distances[list(network)]),
            cmap="summer",
            edge_color="lightgray",
            font_size=7,
        )
        figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=Path, metavar="FILE", help="CSV: source, target, weight")
    parser.add_argument("--source", metavar="NODE", help="the node to measure from")
    parser.add_argument("--algorithm", choices=ALGORITHMS, default="shortest")
    parser.add_argument("--directed", action="store_true", help="components ignore directions")
    parser.add_argument("--decimal", choices=[".", ","], help="for weights such as 1,234")
    parser.add_argument("--out", type=Path, default=Path("out/shortest_paths"), metavar="DIR")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    args = parser.parse_args()
    has_source = args.algorithm != "components"
    if args.edges and has_source and args.source is None:
        parser.error("--edges needs --source")
    directed = args.directed and has_source
    try:
        if args.edges:
            graph, names = edge_list.read(args.edges, args.decimal, directed)
        else:
            graph, names = les_miserables(directed)
    except (OSError, ValueError) as error:
        parser.error(f"{args.edges}: {error}")
    name = "Valjean" if args.source is None else unicodedata.normalize("NFC", args.source.strip())
    if has_source and name not in names:
        parser.error(f"the source {name!r} is not a node. The first nodes are {names[:5]}")
    source = names.index(name) if has_source else 0
    out = writable_folder(parser, args.out)

    warnings.simplefilter("ignore", keras_nsr.HardeningWarning)  # `learn` checks the labels
    model, restarts = graph_model.learn(args.seed, algorithm=args.algorithm)
    print(f"Learned every final value exactly, after {restarts} restarts:")
    print(f"  state = {keras_nsr.explain(model)}")
    distances, iterations = graph_model.solve(model, graph, source, args.algorithm)
    agree = np.isclose(distances, reference(graph, source, args.algorithm), rtol=1e-12, atol=0)
    print(f"Settled after {iterations} iterations.")
    rival = "Dijkstra" if has_source else "scipy"
    print(f"Agreement with {rival}: {agree.sum()} of {graph.nodes} nodes ({agree.mean():.0%}).")

    table = pd.DataFrame({"node": names, "distance": distances})
    table.to_csv(out / "distances.csv", index=False)
    warnings.filterwarnings("ignore", "Encoding a StructuredValue")  # loading needs TF-GNN
    model.save(out / "saved_model")
    if graph.nodes <= DRAW_UP_TO:
        draw(graph, names, distances, out / "graph.png")
    print(f"Wrote distances.csv and more to {out}")


if __name__ == "__main__":
    main()
