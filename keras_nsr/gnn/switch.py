"""Making `tf.keras` Keras 2, as TF-GNN needs, when TensorFlow is already imported."""

import importlib.util
import os
import sys

import keras

_VARIABLE = "TF_USE_LEGACY_KERAS"


def require_packages() -> None:
    """Raises an `ImportError` that names the extra if one of its packages is missing."""
    for package in ("tensorflow_gnn", "tf_keras"):
        if importlib.util.find_spec(package) is None:
            raise ImportError(
                f"keras_nsr.gnn needs the package {package}. In the keras-nsr checkout, run: "
                'pip install ".[gnn]"'
            )


def switch_to_keras_2() -> None:
    """Makes both `tf.keras` and `import tensorflow.keras` give Keras 2, or changes nothing.

    Raises:
        ImportError: If the program has already used either of them as Keras 3.
    """
    import tensorflow as tf

    was_set = _VARIABLE in os.environ
    os.environ.setdefault(_VARIABLE, "1")  # read when `tf.keras` is first used
    if not tf.keras.layers.Layer.__module__.startswith("tf_keras"):
        if not was_set:
            del os.environ[_VARIABLE]
        raise ImportError(
            "TF-GNN needs `tf.keras` to be Keras 2, but it is already Keras 3. Restart Python, "
            f"and either make `import keras_nsr.gnn` your first import or set {_VARIABLE}=1."
        )
    _redirect_imports()


def _redirect_imports() -> None:
    """Gives TensorFlow's packages the search paths that the variable would have given them.

    `import tensorflow.keras` looks along `tensorflow.__path__`. TensorFlow fixes that when it is
    imported, with a folder under either `keras/api` or `tf_keras/api`.
    """
    import tf_keras

    old = os.path.join(os.path.dirname(keras.__file__), "api")
    new = os.path.join(os.path.dirname(tf_keras.__file__), "api")
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] != "tensorflow":
            continue
        folders = getattr(module, "__dict__", {}).get("__path__", [])  # wakes no lazy module
        for index, folder in enumerate(folders):
            if folder.startswith(old):
                folders[index] = new + folder.removeprefix(old)
