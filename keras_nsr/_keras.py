"""Every private name of Keras that the library relies on. Look here first when Keras changes."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import keras
from keras import tree
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.layers.rnn.dropout_rnn_cell import DropoutRNNCell
from keras.src.models.functional import Functional as Functional

Tensor: TypeAlias = Any  # of whichever backend is in use, so it has no one class

# The classes behind the functions of `keras.ops` are private, so they are known by their names.
JOINING_OPERATIONS = ("Concatenate", "Stack")
AXIS_OPERATIONS = ("ExpandDims", "Reshape", "Squeeze")  # these leave the order of the entries
REARRANGING_OPERATIONS = (
    *JOINING_OPERATIONS,
    *AXIS_OPERATIONS,
    "Flip",
    "GetItem",
    "Hstack",
    "Moveaxis",
    "Repeat",
    "Roll",
    "Split",
    "Swapaxes",
    "Take",
    "Tile",
    "Transpose",
    "Unstack",
)
ARITHMETIC_OPERATIONS = {  # class: function
    "Absolute": "absolute",
    "Add": "add",
    "Divide": "divide",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Multiply": "multiply",
    "Negative": "negative",
    "Subtract": "subtract",
    "TrueDivide": "divide",
}
# The operations and layers that an optimiser of graphs may reorder or fuse.
FLOAT_ARITHMETIC = ("Add", "Divide", "Multiply", "Rescaling", "Square", "Subtract", "TrueDivide")
# Those that make large whole numbers of smaller ones.
GROWING_OPERATIONS = (
    "Add",
    "Cumsum",
    "Dot",
    "Einsum",
    "Matmul",
    "Mean",
    "Multiply",
    "Power",
    "Prod",
    "Square",
    "Subtract",
    "Sum",
)
CAST_OPERATIONS = ("Cast", "ConvertToTensor")
LEFT_SHIFTS = ("BitwiseLeftShift", "LeftShift")
# Those whose integer results may not fit their dtype.
WRAPPING_OPERATIONS = (
    *GROWING_OPERATIONS,
    "Abs",
    "Absolute",
    "Cross",
    "Cumprod",
    "Diff",
    "FloorDivide",  # by zero
    "Inner",
    *LEFT_SHIFTS,
    "Mod",
    "Negative",
    "Outer",
    "Tensordot",
    "Vdot",
)
COMPARING_OPERATIONS = ("Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual")
# Those that may move or mix the steps of a sequence, and have no `axis` that says so.
RESHAPING_OPERATIONS = ("Einsum", "Hstack", "Moveaxis", "Pad", "Reshape", "Swapaxes", "Transpose")
# What can stand in for padding without a change to their results.
FILLS_FOR_PADDING = {
    **dict.fromkeys(("Cumsum", "Sum"), "zeros"),
    **dict.fromkeys(("Amax", "Amin", "GlobalMaxPooling1D", "Max", "Min"), "nearest"),
}


class Step(NamedTuple):
    """One call in a graph: a layer or an operation, and the symbolic tensors in and out."""

    operation: keras.Operation
    inputs: list[keras.KerasTensor]
    outputs: list[keras.KerasTensor]


def all_layers(root: Any) -> list[Any]:
    """`root` and every layer inside it, once each, for Keras 3 and Keras 2 alike."""
    if not hasattr(root, "_flatten_layers"):  # an operation
        return [root]
    found = {}
    for layer in root._flatten_layers():
        found[id(layer)] = layer
        if (wrapped := getattr(layer, "keras3_layer", None)) is not None:
            found.update({id(inner): inner for inner in all_layers(wrapped)})
    return list(found.values())


def own_weights(layer: Any) -> list[Any]:
    """The layer's weights that belong to no layer inside it."""
    in_layers = {id(weight) for inner in all_layers(layer)[1:] for weight in inner.weights}
    return [weight for weight in layer.weights if id(weight) not in in_layers]


def graph_of(layer: keras.Layer) -> keras.Function | None:
    """The graph behind a Functional model, or a Sequential one that has been built on tensors."""
    return layer if isinstance(layer, keras.Function) else getattr(layer, "_functional", None)


def steps(graph: keras.Function) -> Iterator[Step]:
    """The graph's calls, each after those that it depends on."""
    for node in _nodes(graph):
        yield Step(node.operation, node.input_tensors, node.outputs)


def _nodes(graph: keras.Function) -> Iterator[Any]:
    for depth in sorted(graph._nodes_by_depth, reverse=True):
        yield from (node for node in graph._nodes_by_depth[depth] if not node.is_input)


def handed_their_masks(graph: keras.Function) -> set[int]:
    """The `id` of each layer that has its input's own mask as an argument, as in Keras 3.13."""
    found = set()
    for node in _nodes(graph):
        args, mask = node.arguments.args, node.arguments.kwargs.get("mask")
        has_no_others = len(args) == 1 and len(node.input_tensors) == 2
        if has_no_others and mask is not None and mask is mask_of(args[0]):
            found.add(id(node.operation))
    return found


def run_graph(graph: keras.Function, inputs: Any, apply: Callable[..., Any]) -> Any:
    """The graph's outputs, with `apply(operation, *args, **kwargs)` in place of each call."""
    # The public `clone_model` would do the same, but also build and compile a model.
    return graph._run_through_graph(inputs, operation_fn=lambda operation: operation, call_fn=apply)


def run_without_casts(graph: keras.Model, tensors: list[Tensor], apply: Callable[..., Any]) -> Any:
    """As `run_graph`, for a Functional model's flat inputs, in whichever dtypes they have."""
    outputs = run_graph(graph, graph._adjust_input_rank(tensors), apply)
    return outputs[0] if isinstance(outputs, list | tuple) and len(outputs) == 1 else outputs


def keras_2_functional_class() -> type:
    from tf_keras.src.engine import functional  # Keras 2 is loaded only on request

    return functional.Functional


def run_keras_2_graph(model: Any, inputs: list[Any], apply: Callable[..., Any]) -> list[Any]:
    """As `run_graph`, for a Functional model of Keras 2, with flat inputs and outputs."""
    values = {str(id(tensor)): [x] for tensor, x in zip(model.inputs, inputs, strict=True)}
    for node in _nodes(model):
        # Keras 2 takes a value out of its list at each use.
        uses = len(node.flat_input_ids)
        args, kwargs = node.map_arguments({key: values[key] * uses for key in node.flat_input_ids})
        outputs = tree.flatten(apply(node.layer, *args, **kwargs))
        values.update({key: [y] for key, y in zip(node.flat_output_ids, outputs, strict=True)})
    return [values[str(id(tensor))][0] for tensor in model.outputs]


def as_input_tensors(graph: keras.Function, x: Any) -> list[Tensor]:
    """`x` as calling the graph would take it: flat, and in the inputs' order, dtypes and ranks."""
    if isinstance(graph, keras.Model):
        return graph._standardize_inputs(x)
    pairs = zip(tree.flatten(x), graph.inputs, strict=True)
    return [keras.ops.convert_to_tensor(array, declared.dtype) for array, declared in pairs]


def forget_calls(graph: keras.Function) -> None:
    """Takes the graph's calls out of its layers' own records, which would keep it alive."""
    for node in _nodes(graph):
        node.operation._inbound_nodes.remove(node)
        for tensor in node.input_tensors:
            tensor._keras_history.operation._outbound_nodes.remove(node)


def unconnected_twin(operation: keras.Operation) -> keras.Operation:
    """A shallow copy that is in no graph, so that calling it leaves the original alone."""
    twin = object.__new__(type(operation))
    vars(twin).update(vars(operation), _inbound_nodes=[], _outbound_nodes=[])
    return twin


def source_of(x: keras.KerasTensor) -> keras.KerasTensor:
    """The tensor that `x` only repeats or casts, or else `x`."""
    operation, node_index, _ = x._keras_history
    if type(operation).__name__ not in ("Identity", *CAST_OPERATIONS):
        return x
    return source_of(operation._inbound_nodes[node_index].input_tensors[0])


def inputs_of(tensors: Any) -> list[keras.KerasTensor]:
    """The `Input`s on which some symbolic tensors depend, in the order of a formula's operands."""
    found, seen = [], set()
    pending = [x for x in tree.flatten(tensors)[::-1] if isinstance(x, keras.KerasTensor)]
    while pending:
        tensor = pending.pop()
        if id(tensor) in seen:
            continue
        seen.add(id(tensor))
        operation, node_index, _ = tensor._keras_history
        if isinstance(operation, keras.layers.InputLayer):
            found.append(tensor)
        else:
            pending += operation._inbound_nodes[node_index].input_tensors[::-1]
    return found


def lambda_output_shape(layer: keras.layers.Lambda) -> Any:
    return layer._output_shape


def attention_scores(layer: keras.layers.Attention, query: Tensor, key: Tensor) -> Tensor:
    """Before its masks and its softmax."""
    return layer._calculate_scores(query, key)


def mask_of(x: Tensor) -> Tensor | None:
    return get_keras_mask(x)


def set_mask(x: Tensor, mask: Tensor) -> None:
    set_keras_mask(x, mask)


def set_constraint(variable: Any, constraint: Any) -> None:
    """Constrains a `tf.Variable` that already exists. TensorFlow offers no setter."""
    variable._constraint = constraint


class StepCallback(keras.callbacks.Callback):
    """A callback on training steps that also answers what Keras 2's `fit` asks of one."""

    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return False

    def _implements_predict_batch_hooks(self) -> bool:
        return False


class PreparesEachLoop(DropoutRNNCell):
    """For a cell whose steps all need one costly tensor, which its `prepare` makes.

    An `RNN` has no public hook around its loop. It does ask a cell for its dropout masks before the
    loop, and clears them afterwards.
    """

    prepare: Callable[[], Tensor]
    _prepared: Tensor = None

    def prepared(self) -> Tensor:
        """The tensor: in an `RNN`, the one that was made before the loop."""
        return self.prepare() if self._prepared is None else self._prepared

    def get_dropout_mask(self, step_input: Tensor) -> None:
        object.__setattr__(self, "_prepared", self.prepare())  # past Keras's tracking

    def get_recurrent_dropout_mask(self, step_input: Tensor) -> None:
        pass

    def reset_dropout_mask(self) -> None:
        object.__setattr__(self, "_prepared", None)

    def reset_recurrent_dropout_mask(self) -> None:
        pass


class SharesTrainable:
    """For a Keras 2 layer: makes its `trainable` the very flag of its `keras3_layer`.

    Keras 2 freezes a model by writing `_trainable` on each layer inside, past the public setter.
    """

    keras3_layer: keras.Layer

    @property
    def _trainable(self) -> bool:
        return self.keras3_layer.trainable

    @_trainable.setter
    def _trainable(self, value: bool) -> None:
        # Keras 2 repeats the present value when it makes, loads or fits a layer. Passed on, a
        # repeated `True` would unfreeze every sublayer.
        if bool(value) != self.keras3_layer.trainable:
            self.keras3_layer.trainable = value


def leave_inputs_uncast(model: keras.Sequential) -> None:
    """Leaves it to the `Input` to convert them, as a Functional model does.

    A Sequential would first cast floats, and on JAX cut an array to 32 bits even where 64 are on.
    """
    model._convert_input_args = False
    model._allow_non_tensor_positional_args = True


def without_autograph(function: Any) -> Any:
    """TensorFlow traces this function or class as it does Keras's own, and tries no rewriting."""
    function.autograph_info__ = None
    return function


def mark_as_called(model: keras.Model) -> None:
    """Keras exports a model to ONNX only after a call, even one that declares its inputs."""
    model._called = True


def forget_initial_epoch(model: keras.Model) -> None:
    """`BackupAndRestore` leaves one on the model, before which every later `fit` does nothing."""
    model._initial_epoch = None


def compile_arguments(model: keras.Model) -> dict[str, Any]:
    """The objects that `compile` was given, by name. Nothing if it was not called."""
    return dict(model._compile_config.config) if model.compiled else {}


def keras_2_compile_arguments(model: Any) -> dict[str, Any]:
    """Likewise, for a model of Keras 2."""
    return model._get_compile_args() if model._is_compiled else {}


def loss_tracker(model: keras.Model) -> keras.Metric:
    return model._loss_tracker


def plain_logs(results: dict[str, Any]) -> dict[str, float]:
    """Metrics as `evaluate` names them, and as Python's numbers."""
    from keras.src.utils.python_utils import pythonify_logs

    return pythonify_logs(results)


def metrics_in_order(model: keras.Model, logs: dict[str, float]) -> float | list[float]:
    """As `evaluate` returns them."""
    return model._flatten_metrics_in_order(logs)
