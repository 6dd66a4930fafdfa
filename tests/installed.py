"""Checks an installed copy of the package. `.ci/run` runs it in an environment without extras."""

import argparse
import contextlib
import io
import platform
import re
import tempfile
import warnings
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import keras

import keras_nsr

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = Path(keras_nsr.__file__).resolve().parent


def files(package):
    return {p.relative_to(package) for p in package.rglob("*") if p.suffix in (".py", ".typed")}


def check_files():
    assert not PACKAGE.is_relative_to(ROOT), "keras_nsr was imported from the checkout"
    assert not any(map(find_spec, ["tensorflow_gnn", "tf_keras", "tf2onnx", "jax", "torch"]))
    missing = files(ROOT / "keras_nsr") - files(PACKAGE)
    assert not missing, f"Not installed: {sorted(map(str, missing))}"


def readme_snippets(without):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    return [snippet for snippet in snippets if not any(name in snippet for name in without)]


def check_snippets(snippets):
    """A comment after a `print` is what it must print, and no model may harden with a doubt."""
    code = "".join(snippets)
    keras.utils.set_random_seed(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        warnings.catch_warnings(action="error", category=keras_nsr.HardeningWarning),
    ):
        exec(compile(code, "README.md", "exec"), {})
    expected = re.findall(r"  # (.*)", code)
    assert expected and set(expected) <= set(printed.getvalue().splitlines()), printed.getvalue()
    print(f"{len(snippets)} of the README's snippets ran, and printed:", *expected, sep="\n  ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--without", nargs="+", default=[], metavar="MODULE", help="skip their snippets"
    )
    arguments = parser.parse_args()

    versions = [f"{name} {version(name)}" for name in ("keras", "numpy", "tensorflow")]
    print(f"Python {platform.python_version()}", *versions, sep=", ")
    check_files()
    check_snippets(readme_snippets(arguments.without))
