"""A model in two parts: a network that reads symbols, and the program over them.

A *reader* is a `Symbols`, a `Numeral` or the exact form of one. A *reading* is one call of it.
"""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops, tree
from scipy.special import softmax

from keras_nsr import _keras
from keras_nsr._core.arrays import spread_over
from keras_nsr._core.failure import held_warnings
from keras_nsr._core.numerics import Shape, Tensor
from keras_nsr._core.running import in_batches, to_numpy
from keras_nsr._core.symbols import numbered
from keras_nsr._core.tokens import mask_of_rows
from keras_nsr.harden.graph import as_graph, declared_inputs, interpret, is_symbolic
from keras_nsr.harden.padding import MaskedLike
from keras_nsr.harden.parts import ExactModel, RunsExactly
from keras_nsr.harden.protocol import has_a_reader, is_reader
from keras_nsr.routine.finite import FiniteLayer


class Reading(NamedTuple):
    """One call of a reader.

    Attributes:
        reader: The layer.
        features: What it gets, in the network.
        symbols: The program's input that takes its place.
        output: What the program makes of that first, in place of the reader's own output.
        sources: The names of the model's inputs that the features come from.
    """

    reader: keras.Layer
    features: keras.KerasTensor
    symbols: keras.KerasTensor
    output: keras.KerasTensor
    sources: list[str]


class Read(NamedTuple):
    """What the network has made of some data.

    Attributes:
        inputs: The program's.
        masks: Those among them.
        is_sure: Whether each row is in the half whose symbols have the higher probabilities.
    """

    inputs: list[np.ndarray]
    masks: list[np.ndarray]
    is_sure: np.ndarray


class Split:
    """Both parts have the model's own layers, and the model is left as it was.

    Args:
        model: One with a reader.
        x: Its inputs, which a subclassed model needs.
        for_printing: Leave masks out, and let the program take a `Numeral`'s value in place of its
            symbol. All the program's inputs are then in the order of the model's.
        stand_ins: Readers to use in place of the model's own.

    Attributes:
        readings: In the order of the model's inputs, and then of their use.
        masks: Each mask that the network hands to the program, with the program's input for it.
        others: The model's inputs that the program reads too.
        network: From the model's inputs to each reading's features, each mask, and those others.
        program: From each reading's symbols, each mask, and those others to the model's outputs.

    Raises:
        ValueError: If a reader is inside a layer that cannot be followed.
    """

    def __init__(
        self,
        model: keras.Model,
        x: Any = None,
        *,
        for_printing: bool = False,
        stand_ins: Mapping[keras.Layer, keras.Layer] | None = None,
    ) -> None:
        self._stand_ins = stand_ins or {}
        self.readings: list[Reading] = []
        self.masks: list[tuple[keras.KerasTensor, keras.KerasTensor]] = []
        self._for_printing = for_printing
        self._handed: set[int] = set()  # the `id`s of the layers that find their own masks

        self.inputs = _new_inputs(model, x)
        with held_warnings():  # the model has given them
            outputs = self._inside(model, self.inputs)
        needed = list(map(id, _keras.inputs_of(outputs)))
        self.readings.sort(key=lambda r: (self._place(r.features), needed.index(id(r.symbols))))
        features = [reading.features for reading in self.readings]
        masks = [mask for mask, _ in self.masks]
        self.others = [tensor for tensor in tree.flatten(self.inputs) if id(tensor) in needed]
        own_inputs = [*(reading.symbols for reading in self.readings), *(m for _, m in self.masks)]
        inputs = [*own_inputs, *self.others]
        if for_printing:
            places = map(self._place, [*features, *self.others])
            inputs = [x for _, x in sorted(zip(places, inputs, strict=True), key=itemgetter(0))]
        cls = ExactModel if isinstance(model, RunsExactly) else keras.Model
        self.program = cls(inputs, outputs, name=model.name)
        self.network = keras.Model(self.inputs, [*features, *masks, *self.others])
        everything = [*tree.flatten(outputs), *features, *masks]
        _keras.forget_calls(keras.Function([*tree.flatten(self.inputs), *own_inputs], everything))

    def scores(self, x: Any, training: bool | None = None) -> list[Tensor]:
        """As the network's outputs, with each reading's scores in place of its features."""
        outputs = tree.flatten(self.network(x, training=training))
        mask_outputs = outputs[len(self.readings) :]
        masks = {
            id(mask): value for (mask, _), value in zip(self.masks, mask_outputs, strict=False)
        }
        for index, reading in enumerate(self.readings):
            mask = masks.get(id(_keras.mask_of(reading.features)))
            outputs[index] = reading.reader.scores(outputs[index], mask, training)
        return outputs

    def read(self, x: Any) -> Read:
        """Runs the network, and takes the likeliest symbols."""
        count = len(self.readings)
        results = in_batches(lambda batch: to_numpy(self.scores(batch)), self.network, x)
        masks = [mask.astype(bool) for mask in results[count:][: len(self.masks)]]
        symbols, doubts = [], []
        for reading, scores in zip(self.readings, results, strict=False):
            numbers = np.array(getattr(reading.reader, "numbers", range(scores.shape[-1])), "int32")
            shape = (*scores.shape[:-1], 1)[: reading.symbols.ndim]
            symbols.append(numbers[scores.argmax(axis=-1)].reshape(shape))
            doubt = np.ma.array(1 - softmax(scores, axis=-1).max(axis=-1))
            for mask in masks:
                if mask.shape == doubt.shape[: mask.ndim]:
                    doubt[~spread_over(doubt.shape, mask)] = np.ma.masked
            doubts.append(doubt.reshape(len(doubt), -1))
        doubt = np.ma.hstack(doubts).mean(axis=1).filled(1.0)
        return Read([*symbols, *results[count:]], masks, doubt <= np.median(doubt))

    def _inside(self, layer: keras.Layer, inputs: Any) -> Any:
        graph = _keras.graph_of(layer) or as_graph(layer, inputs)
        if isinstance(graph, keras.Function):
            self._handed |= _keras.handed_their_masks(graph)
            inputs = tree.flatten(inputs)
        return interpret(graph, inputs, self._apply)

    def _apply(self, operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        if id(operation) in self._handed:
            kwargs.pop("mask", None)
        if is_reader(operation):
            return self._reading(operation, args[0])
        if isinstance(operation, layers.TimeDistributed) and has_a_reader(operation):
            return self._of_each_step(operation, args[0])
        if type(operation) is layers.TimeDistributed and not self._depends_on_a_reading(args):
            return _on_all_steps(operation, args[0])
        if has_a_reader(operation) or (_holds_a_table(operation) and kwargs.get("mask") is None):
            return self._inside(operation, args[0])
        if is_symbolic(kwargs.get("mask")) and self._depends_on_a_reading(args):
            kwargs["mask"] = self._handed_over(kwargs["mask"])
        return operation(*args, **kwargs)

    def _reading(self, reader: keras.Layer, features: keras.KerasTensor) -> keras.KerasTensor:
        reader = self._stand_ins.get(reader, reader)
        takes_values = self._for_printing and reader.gives_values
        are_whole = not takes_values or all(value.is_Integer for value in reader.readings())
        # A step of a sequence has one axis, so there several readings lie side by side.
        shape = (*features.shape[1:-1], 1) if features.ndim < 4 else features.shape[1:-1]
        output = symbols = keras.Input(shape, dtype="int32" if are_whole else "float64")
        if symbols.ndim < features.ndim:
            output = ops.expand_dims(output, -1)
        if not takes_values:
            output = reader.of_symbol()(output)
        if (mask := self._handed_over(_keras.mask_of(features))) is not None:
            output = MaskedBy()([output, mask])
        self.readings.append(Reading(reader, features, symbols, output, self._sources(features)))
        return output

    def _place(self, tensor: keras.KerasTensor) -> int:
        """That of the first of the model's inputs that it depends on. A dict has its own order."""
        inputs = list(self.inputs.values()) if isinstance(self.inputs, dict) else self.inputs
        places = {id(x): place for place, x in enumerate(tree.flatten(inputs))}
        return min(places.get(id(x), len(places)) for x in _keras.inputs_of(tensor))

    def _sources(self, features: keras.KerasTensor) -> list[str]:
        """An input that the user has not named is `input`, with a number if there are several."""
        inputs, read = tree.flatten(self.inputs), set(map(id, _keras.inputs_of(features)))
        return [
            plain_name if x.name.startswith(("keras_tensor", "input_layer")) else x.name
            for x, plain_name in zip(inputs, numbered("input", len(inputs)), strict=True)
            if id(x) in read
        ]

    def _of_each_step(self, wrapper: layers.TimeDistributed, steps: keras.KerasTensor) -> Any:
        """A reader takes any axes, so one that ends the wrapped layer is moved out of it."""
        network, reader = _without_its_reader(wrapper)
        return self._reading(reader, network(steps))

    def _handed_over(self, mask: keras.KerasTensor | None) -> keras.KerasTensor | None:
        """The program's input for a mask that the network has made."""
        if mask is None or self._for_printing:
            return None
        if self._depends_on_a_reading(mask):
            return mask
        if not any(mask is known for known, _ in self.masks):
            self.masks.append((mask, keras.Input(mask.shape[1:], dtype="bool")))
        return next(stand_in for known, stand_in in self.masks if known is mask)

    def _depends_on_a_reading(self, tensors: Any) -> bool:
        own = {id(reading.symbols) for reading in self.readings}
        own |= {id(stand_in) for _, stand_in in self.masks}
        return not own.isdisjoint(map(id, _keras.inputs_of(tensors)))


def _holds_a_table(operation: keras.Operation) -> bool:
    """Whether it is a nested model with a hardened table, which may number a reader's symbols."""
    has_one = any(isinstance(layer, FiniteLayer) for layer in _keras.all_layers(operation))
    return has_one and _keras.graph_of(operation) is not None


def _new_inputs(model: keras.Model, x: Any) -> Any:
    if (declared := declared_inputs(model)) is None:
        return tree.map_structure(lambda a: keras.Input(a.shape[1:], dtype=a.dtype.name), x)
    inputs = tree.map_structure(
        lambda old: keras.Input(batch_shape=old.shape, dtype=old.dtype, name=old.name), declared
    )
    return {key: inputs[key] for key in declared} if isinstance(declared, dict) else inputs


def _without_its_reader(layer: keras.Layer) -> tuple[Callable[[Tensor], Tensor], keras.Layer]:
    """For a layer that ends in its only reader: what it does before that, and the reader."""
    if is_reader(layer):
        return lambda x: x, layer
    if isinstance(layer, layers.TimeDistributed):
        if is_reader(layer.layer):
            return lambda x: x, layer.layer
        inner, reader = _without_its_reader(layer.layer)

        def each_step(steps: Tensor) -> Tensor:
            step = keras.Input(steps.shape[2:], dtype=steps.dtype)
            return _on_all_steps(layers.TimeDistributed(keras.Model(step, inner(step))), steps)

        return each_step, reader

    graph = _keras.graph_of(layer)
    *others, last = [step.operation for step in _keras.steps(graph)] if graph else [None]
    if last is None or any(map(has_a_reader, others)) or not has_a_reader(last):
        raise ValueError(
            f"Cannot follow the reader in '{layer.name}'. Put `Symbols` or `Numeral` after the "
            "`TimeDistributed`, and not inside it."
        )
    before_it, reader = _without_its_reader(last)

    def apply(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        return before_it(args[0]) if operation is last else operation(*args, **kwargs)

    return lambda x: interpret(graph, [x], apply), reader


def _on_all_steps(wrapper: layers.TimeDistributed, steps: keras.KerasTensor) -> keras.KerasTensor:
    return wrapper(steps) if _keras.mask_of(steps) is not None else AllSteps(wrapper)(steps)


class AllSteps(keras.Layer):
    """A `TimeDistributed` that runs its layer once, on all the steps as one batch.

    That is faster. A batch normalisation then also has the same statistics in every step, as it has
    after training, however much of a step is padding.
    """

    def __init__(self, wrapper: layers.TimeDistributed) -> None:
        super().__init__(dtype=wrapper.dtype_policy)
        is_nested = type(wrapper.layer) is layers.TimeDistributed
        self.layer = AllSteps(wrapper.layer) if is_nested else wrapper.layer
        self._output_shape_for = wrapper.compute_output_shape

    def call(self, steps: Tensor) -> Tensor:
        outputs = self.layer(ops.reshape(steps, (-1, *ops.shape(steps)[2:])))
        return ops.reshape(outputs, (*ops.shape(steps)[:2], *ops.shape(outputs)[1:]))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self._output_shape_for(input_shape)


class MaskedBy(MaskedLike):
    """Gives the first of two inputs the second itself as its mask."""

    def compute_mask(self, inputs: list[Tensor], previous_mask: Any) -> Tensor:
        return mask_of_rows(inputs[1], 2)
