"""Every private name of Keras that the library relies on. Look here first when Keras changes."""

from typing import Any


def all_layers(root: Any) -> list[Any]:
    """`root` and every layer inside it, once each, for Keras 3 and Keras 2 alike."""
    # Keras has no public way to list the layers inside a layer that is not a model.
    found = {}
    for layer in root._flatten_layers():
        found[id(layer)] = layer
        if (wrapped := getattr(layer, "keras3_layer", None)) is not None:
            found.update({id(inner): inner for inner in all_layers(wrapped)})
    return list(found.values())


def set_constraint(variable: Any, constraint: Any) -> None:
    """Constrains a `tf.Variable` that already exists. TensorFlow offers no setter."""
    variable._constraint = constraint
