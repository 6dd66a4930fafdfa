"""The class of a hardened model, which answers by its formula or fails, however it is called."""

import operator
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from functools import singledispatch
from typing import Any, Self

import keras
import numpy as np
from keras import tree

from keras_nsr import _keras
from keras_nsr._core.base_layer import FullPrecisionLayer, register
from keras_nsr._core.numerics import Tensor
from keras_nsr._core.running import is_stateful, is_traced, reads_a_graph, to_numpy
from keras_nsr._keras import REARRANGING_OPERATIONS, all_layers, graph_of
from keras_nsr.harden.evaluation import batches_of, scoring_options, with_wide_distances
from keras_nsr.harden.graph import declared_inputs, is_cell
from keras_nsr.harden.inputs import Header, Needs, admitted, constants_of, parts_of
from keras_nsr.harden.parts import ExactModel, ExactSequential
from keras_nsr.harden.protocol import is_operation, runs_users_code
from keras_nsr.harden.widening import operand_inputs
from keras_nsr.routine.recurrence import ExactRecurrence

_MANY_STEPS = 50  # which take about as long eagerly as tracing one does
_Model: Any = object  # to a type checker, the model that a class below is mixed into


@_keras.without_autograph
class ChecksInputs(_Model):
    """Reads and checks the inputs of a Sequential or Functional model, of Keras 3 or Keras 2."""

    headers: tuple[Header, ...] = ()  # one for each input, or none

    @property
    def feature_names(self) -> list[str] | None:
        """The names of the input columns, if it was made from data frames."""
        if not self.headers or not all(header.names for header in self.headers):
            return None
        headers = self._packed(list(self.headers))
        in_order = headers.values() if isinstance(headers, dict) else tree.flatten(headers)
        names = [name for header in in_order for name in header.names]
        return names if len(set(names)) == len(names) else None

    @_keras.without_autograph
    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_symbolic(inputs):
            return super().__call__(inputs, *args, **kwargs)
        tensors = self._admitted(inputs)
        if args or any(value is not None and value is not False for value in kwargs.values()):
            return super().__call__(self._packed(tensors), *args, **kwargs)
        return self._answers(tensors, **kwargs)

    def _answers(self, tensors: list[Tensor], **kwargs: Any) -> Any:
        return super().__call__(self._packed(tensors), **kwargs)

    def _admitted(self, x: Any) -> list[Tensor]:
        """Each input, read and checked."""
        needs = self._needs()
        headers = self.headers or [Header()] * len(needs.declared)
        parts = parts_of(x, self._declared())
        arrays = [h.read(*pair) for h, *pair in zip(headers, parts, needs.declared, strict=True)]
        return list(map(Header.with_known_categories, headers, admitted(arrays, needs)))

    def _packed(self, tensors: list[Tensor]) -> Any:
        return tree.pack_sequence_as(self._declared(), tensors)

    def _declared(self) -> Any:
        """Its symbolic inputs, as Keras 3 describes them."""
        return declared_inputs(self)

    def _needs(self) -> Needs:
        declared = tree.flatten(self._declared())
        are_operands = operand_inputs(self, or_outputs=True)
        graph = graph_of(self)
        return Needs(
            declared,
            are_operands * (len(declared) // len(are_operands)),  # without a graph, one for all
            takes_any_dtype=graph is not None and all(map(_takes_any_dtype, _keras.steps(graph))),
            constants=constants_of(self),
        )

    def _eagerly(self, tensors: list[Tensor]) -> Any:
        return super().__call__(self._packed(tensors), training=False)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "headers": list(map(asdict, self.headers))}

    def read_names_from(self, x: Any) -> None:
        """Takes the names of its columns from the data frames in `x`, if there are any."""
        headers = list(map(Header.of, parts_of(x, self._declared())))
        if any(header.names for header in headers):
            self.with_headers(headers)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        headers = [Header(**header) for header in config.pop("headers")]
        return super().from_config(config, custom_objects).with_headers(headers)

    def with_headers(self, headers: Sequence[Header]) -> Self:
        object.__setattr__(self, "headers", tuple(headers))  # past Keras's tracking
        return self


class Hardened(ChecksInputs):
    """What a `keras.Model` gains when it is hardened. `harden` documents it."""

    _graph: Any = None  # the model as a `PlainGraph`, once a long loop has needed one

    def takes_as_it_is(self, x: Tensor, declared: keras.KerasTensor) -> bool:
        """`__call__` has checked it, and chosen its dtype."""
        return keras.ops.is_tensor(x)

    def _answers(self, tensors: list[Tensor], **kwargs: Any) -> Any:
        """On TensorFlow a long loop runs as a graph, unless something goes wrong."""
        if not (_is_long(self, tensors) and self._may_use_a_graph(tensors)):
            return super()._answers(tensors, **kwargs)
        from keras_nsr._core.tf_graph import PlainGraph  # other backends need no TensorFlow

        if self._graph is None:
            may_read_sizes = any(map(runs_users_code, all_layers(self)))
            shapes = [None if may_read_sizes else x.shape for x in self.inputs]
            self._graph = PlainGraph(self._with_masks, shapes)
        results = self._graph(tensors)
        if results is None or _has_new_nan(results[0], tensors, reads_a_graph(self)):
            return super()._answers(tensors, **kwargs)  # which names the cause
        outputs, masks = results
        for place, mask in masks.items():
            _keras.set_mask(tree.flatten(outputs)[place], mask)
        return outputs

    def _with_masks(self, tensors: list[Tensor]) -> tuple[Any, dict[int, Tensor]]:
        outputs = self._eagerly(tensors)
        masks = enumerate(map(_keras.mask_of, tree.flatten(outputs)))
        return outputs, {place: mask for place, mask in masks if mask is not None}

    def _may_use_a_graph(self, tensors: list[Tensor]) -> bool:
        if keras.backend.backend() != "tensorflow" or is_stateful(self) or self.run_eagerly:
            return False
        if not all(map(_is_plain, tensors)):
            return False
        from keras_nsr._core import tf_graph

        # Beside a GPU, a graph raises no errors.
        return tf_graph.has_only_cpu() and not tf_graph.is_recording()

    def _predictions(self, tensors: list[Tensor]) -> Any:
        """Those of a call, unless XLA was asked for. With a GPU, `compile` turns it on unasked."""
        if self.jit_compile and self._may_use_a_graph(tensors):
            return super().predict_on_batch(self._packed(tensors))
        return self._answers(tensors, training=False)

    def predict_on_batch(self, x: Any) -> Any:
        """What a call gives, as NumPy arrays."""
        return to_numpy(self._predictions(self._admitted(x)))

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: str | int = "auto",
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
    ) -> Any:
        """As in Keras, with the answers and errors of a call. A graph is never cut into batches."""
        count, batches = batches_of(self, self._admitted, (x, None, None), batch_size, steps)
        hooks = self._callback_list(callbacks, verbose, count)
        hooks.on_predict_begin()
        outputs = []
        for step, (tensors, _, _) in enumerate(batches):
            hooks.on_predict_batch_begin(step)
            outputs.append(to_numpy(self._predictions(tensors)))
            hooks.on_predict_batch_end(step, {"outputs": outputs[-1]})
        hooks.on_predict_end()
        if not outputs:
            raise ValueError("`x` has no batches.")
        return tree.map_structure(lambda *parts: np.concatenate(parts), *outputs)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: str | int = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        """As in Keras, on the answers of a call. It starts with the soft model's loss."""
        if kwargs:  # `fit` is validating on batches of its own
            options = (batch_size, verbose, sample_weight, steps, callbacks, return_dict)
            return super().evaluate(x, y, *options, **kwargs)
        if not self.compiled:
            raise ValueError("`evaluate` needs a loss. Call `compile` first.")
        data = (x, y, sample_weight)
        count, batches = batches_of(self, self._admitted, data, batch_size, steps)
        hooks = self._callback_list(callbacks, verbose, count)
        hooks.on_test_begin()
        self.reset_metrics()
        for step, batch in enumerate(batches):
            hooks.on_test_batch_begin(step)
            self._update_metrics(*batch)
            hooks.on_test_batch_end(step, self.get_metrics_result())
        logs = _keras.plain_logs(self.get_metrics_result())
        hooks.on_test_end(logs)
        return logs if return_dict else _keras.metrics_in_order(self, logs)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """As `evaluate`."""
        return self.evaluate(x, y, verbose=0, sample_weight=sample_weight, return_dict=return_dict)

    def _update_metrics(self, tensors: list[Tensor], y: Any, sample_weight: Any) -> None:
        if y is None or not tensors[0].shape[0]:
            raise ValueError("`evaluate` needs at least one row, and its labels.")
        x = self._packed(tensors)
        outputs = self._answers(tensors, training=False)
        loss = self.compute_loss(x, y, outputs, sample_weight, training=False)
        _keras.loss_tracker(self).update_state(loss, sample_weight=tensors[0].shape[0])
        self.compute_metrics(x, y, outputs, sample_weight)

    def _callback_list(self, callbacks: Any, verbose: str | int, steps: int | None) -> Any:
        return keras.callbacks.CallbackList(
            callbacks, add_progbar=verbose != 0, model=self, verbose=verbose, epochs=1, steps=steps
        )

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """A saved loss does not keep its dtype."""
        self.compile(**with_wide_distances(keras.saving.deserialize_keras_object(config)))
        self.optimizer.build(self.trainable_variables)

    def get_compile_config(self) -> dict[str, Any]:
        """Without a loss or a metric of the user's, which the file would then need to load."""
        try:
            with warnings.catch_warnings(action="ignore"):
                config = super().get_compile_config()
                keras.saving.deserialize_keras_object(config)
        except (TypeError, ValueError, NotImplementedError):
            return {}
        return config


@register
class HardenedModel(Hardened, ExactModel):
    """A hardened Functional model. Given an `__init__`, Keras might not save its graph."""

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        _keras.mark_as_called(self)


@register
class HardenedSequential(Hardened, ExactSequential):
    """A hardened Sequential model."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _keras.mark_as_called(self)


# A `.h5` file names a model's class without its package.
keras.saving.get_custom_objects().update(
    HardenedModel=HardenedModel, HardenedSequential=HardenedSequential
)


def guarded(model: keras.Model, headers: Sequence[Header] = ()) -> keras.Model:
    """A hardened model with the layers of a Sequential or Functional one, which it takes over.

    Each layer is called anew, so the dtypes and the warnings are those of its present routine.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="keras")  # the model's first build gave them
        _keras.forget_calls(graph_of(model))
        if isinstance(model, keras.Sequential):
            hardened = HardenedSequential([model.inputs[0], *model.layers], name=model.name)
        else:
            outputs = _keras.run_graph(model, model.inputs, operator.call)
            hardened = HardenedModel(model.input, outputs, name=model.name)
    return hardened.with_headers(headers)


@singledispatch
def as_hardened(copy: Any, soft: Any) -> Any:
    """The exact `copy` in a hardened model's class, if it has one, with the loss of `soft`."""
    if not isinstance(copy, keras.Model) or graph_of(copy) is None:
        return copy
    hardened = guarded(copy)
    _compile_like(hardened, soft)
    return hardened


def _compile_like(hardened: keras.Model, soft: keras.Model) -> None:
    if options := scoring_options(_keras.compile_arguments(soft)):
        if hasattr(soft, "output_names"):  # the keys of a dict of losses
            hardened.output_names = soft.output_names
        options = with_wide_distances(options)
        hardened.compile(keras.optimizers.SGD(), **options, jit_compile=False)  # it has no state


def _is_plain(x: Tensor | None) -> bool:
    """Whether it has values at hand, and no mask."""
    return x is not None and not is_traced(x) and 0 not in x.shape and _keras.mask_of(x) is None


def _is_long(model: keras.Model, tensors: list[Tensor]) -> bool:
    """Whether it may have to make so many steps, one after another, that tracing it pays."""
    is_a_graph = reads_a_graph(model)
    axes = slice(0, 1) if is_a_graph else slice(1, None)
    length = max((size or 0 for x in tensors if x is not None for size in x.shape[axes]), default=0)
    if any(hasattr(layer, "steps_at") for layer in all_layers(model)):  # a machine
        return length**2 >= _MANY_STEPS
    loops = (is_cell(layer) or isinstance(layer, ExactRecurrence) for layer in all_layers(model))
    return length >= _MANY_STEPS and (is_a_graph or any(loops))


def _is_symbolic(inputs: Any) -> bool:
    """Without a walk through a long list of rows."""
    if isinstance(inputs, dict):
        inputs = list(inputs.values())
    if isinstance(inputs, list | tuple):
        return bool(inputs) and _is_symbolic(inputs[0])
    return type(inputs).__name__ == "KerasTensor"  # of Keras 3 or Keras 2


def _takes_any_dtype(step: _keras.Step) -> bool:
    if is_operation(step.operation):
        return type(step.operation).__name__ in REARRANGING_OPERATIONS and len(step.inputs) == 1
    layers = all_layers(step.operation)
    are_formulas = all(isinstance(layer, FullPrecisionLayer) for layer in layers)
    return are_formulas and not step.operation.weights and not reads_a_graph(step.operation)


def _has_new_nan(outputs: Any, inputs: list[Tensor], is_one_graph: bool) -> bool:
    """Whether a row has a NaN among its outputs, and none among its inputs."""

    def rows_with_nan(tensors: Any) -> set[int]:
        arrays = [a for a in tree.flatten(to_numpy(tensors)) if a.dtype.kind == "f"]
        rows = {row for a in arrays for row in np.unique(np.nonzero(np.isnan(a))[0]).tolist()}
        return {0} if rows and is_one_graph else rows

    found = rows_with_nan(outputs)
    return bool(found and found - rows_with_nan(inputs))
