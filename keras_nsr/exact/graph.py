"""Finding the layers in a model, and seeing what flows into them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import keras
from keras import tree

from keras_nsr._core.keras_private import all_layers
from keras_nsr._core.running import is_concrete, to_numpy


class Call(NamedTuple):
    """The arguments of one call to a layer, as NumPy arrays."""

    inputs: Any
    options: dict[str, Any]


@contextmanager
def recording(layers: Iterable[Any]) -> Iterator[dict[int, list[Call]]]:
    """Collects the eager calls to `layers` in a dict, by each layer's `id`."""
    calls: dict[int, list[Call]] = {}

    def spy(layer: Any, original: Callable[..., Any]) -> Callable[..., Any]:
        def call(inputs: Any, *args: Any, **options: Any) -> Any:
            states = {"states": args[0]} if args else {}  # how a cell gets them
            if all(map(is_concrete, tree.flatten(inputs))):
                calls.setdefault(id(layer), []).append(
                    Call(to_numpy(inputs), to_numpy({**states, **options}))
                )
            return original(inputs, *args, **options)

        return call

    with ExitStack() as undo:
        for layer in layers:
            undo.callback(object.__setattr__, layer, "call", layer.call)
            object.__setattr__(layer, "call", spy(layer, layer.call))
        yield calls


def interpret(layer: Any, inputs: Any, apply: Callable[..., Any], specs: Any = None) -> Any:
    """Runs a layer made of layers, with `apply(operation, *args, **kwargs)` for every call in it.

    A subclassed layer is traced first, on Keras inputs like `specs`.
    """
    if isinstance(layer, keras.Sequential):
        for inner in layer.layers:
            inputs = apply(inner, inputs)
        return inputs
    graph = layer if isinstance(layer, keras.Function) else _traced(layer, specs)
    # The public `clone_model` would do the same, but also build and compile a model.
    return graph._run_through_graph(inputs, call_fn=apply)


def _traced(layer: Any, specs: Any) -> keras.Function:
    name = f"'{layer.name}' ({type(layer).__name__})"
    advice = "Write its `call` with layers and `keras.ops` only, or as a Functional model."
    try:
        inputs = tree.map_structure(lambda s: keras.Input(s.shape[1:], dtype=s.dtype), specs)
        graph = keras.Function(inputs, layer.call(inputs))
    except Exception as error:  # the user's `call` may raise anything on symbolic tensors
        raise ValueError(
            f"Cannot follow the subclassed layer {name}. {advice} ({error})"
        ) from error
    held = {id(w) for inner in all_layers(layer)[1:] for w in inner.weights}
    if own := [w.name for w in layer.weights if id(w) not in held]:
        raise ValueError(f"The subclassed layer {name} has weights of its own, {own}. {advice}")
    return graph
