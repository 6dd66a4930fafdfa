from importlib.util import find_spec

import edge_list
import pytest
from helpers import python

PLAIN = "source,target,weight\nZürich,NA,1.5\nNA,007,1200\n"


def read(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "edges.csv").write_bytes(text.encode(encoding))
    return edge_list.read(tmp_path / "edges.csv", **options)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN, "utf-8"),
        (PLAIN.replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN.replace(",", "\t"), "utf-16"),
        ("sep=;\nRoads\n\nSource;Target;Weight\nZürich;NA;1,5\n;;\nNA;007;1.200\n\n", "cp1252"),
        ('id, weight, source, target\n1, 1.5, "Zürich", NA \n2, "1,200", NA, 007', "utf-8"),
    ],
)
def test_files_as_people_save_them(tmp_path, text, encoding):
    graph, names = read(tmp_path, text, encoding)
    assert names == ["Zürich", "NA", "007"]
    assert [part.tolist() for part in graph[1:]] == [[0, 1, 1, 2], [1, 2, 0, 1], [1.5, 1200] * 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN + "\na,b,-1\n", "line 5: the weight is negative"),
        (PLAIN + "a,b,\n", "line 4: the weight is missing"),
        (PLAIN + "a,b\n", "line 4: the weight is missing"),
        (PLAIN + ",b,1\n", "line 4: the source is missing"),
        (PLAIN + "a,b,NaN\n", "line 4: the weight is not a number"),
        (PLAIN + "a,b,1,5\n", "line 4"),
        ("source;target;weight\na;b;1,234\n", "line 2.*--decimal"),
        ("from,to,weight\na,b,1\n", "no header"),
        ("source,target,weight\n", "no edges"),
        ("", "no header"),
    ],
)
def test_faults_name_their_line(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_names_that_look_like_no_language(tmp_path, encoding):
    text = "source,target,weight\n€5,Ü,1\xa0200\n½,Ü,3\n"
    assert read(tmp_path, text, encoding)[1] == ["€5", "Ü", "½"]


def test_another_encoding_is_refused(tmp_path):
    with pytest.raises(ValueError, match="UTF-8, UTF-16 or Windows-1252"):
        read(tmp_path, "source,target,weight\n渋谷,新宿,1\n", "shift_jis")


@pytest.mark.slow  # tests/gnn runs the same script with a model that it has already trained
@pytest.mark.skipif(find_spec("tensorflow_gnn") is None, reason="needs TF-GNN")
def test_the_script_on_a_users_file(tmp_path):
    (tmp_path / "edges.csv").write_text(PLAIN + "$x_,y$,2\n", encoding="utf-8")
    command = ["examples/shortest_paths.py", "--edges", tmp_path / "edges.csv", "--out", tmp_path]
    assert "'Bern' is not a node" in python(*command, "--source", "Bern", check=False).stderr
    assert "5 of 5 nodes" in python(*command, "--source", "007").stdout
    rows = (tmp_path / "distances.csv").read_text(encoding="utf-8").split()
    assert rows == ["node,distance", "Zürich,1201.5", "NA,1200.0", "007,0.0", "$x_,inf", "y$,inf"]
    assert (tmp_path / "graph.png").exists()


@pytest.mark.slow
@pytest.mark.skipif(find_spec("tensorflow_gnn") is None, reason="needs TF-GNN")
@pytest.mark.parametrize(
    ("algorithm", "values"),
    [
        ("widest", ["inf", "5.0", "4.0", "0.0", "0.0", "0.0"]),
        ("hops", ["0.0", "1.0", "1.0", "inf", "inf", "inf"]),
        ("components", ["0.0", "0.0", "0.0", "0.0", "4.0", "4.0"]),
    ],
)
def test_the_other_algorithms_on_a_directed_graph(tmp_path, algorithm, values):
    edges = tmp_path / "edges.csv"
    edges.write_text("source,target,weight\na,b,5\nb,c,4\na,c,1\nd,a,9\ne,f,2\n")
    options = ["--edges", edges, "--source", "a", "--directed", "--algorithm", algorithm]
    python("examples/shortest_paths.py", *options, "--out", tmp_path)
    rows = (tmp_path / "distances.csv").read_text().split()[1:]
    assert rows == [f"{node},{value}" for node, value in zip("abcdef", values, strict=True)]
