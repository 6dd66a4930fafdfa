"""The classes of hardened Keras 2 models."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras import tree

from keras_nsr._core.running import to_numpy
from keras_nsr._keras import keras_2_compile_arguments
from keras_nsr.harden.evaluation import batches_of, scoring_options
from keras_nsr.harden.model import ChecksInputs
from keras_nsr.interop.cloning import register


class _Hardened(ChecksInputs):
    """As in Keras 3, but an input needs its declared dtype, and there are no callbacks or bars."""

    def _declared(self) -> Any:
        def described(tensor: Any) -> keras.KerasTensor:
            return keras.KerasTensor(tuple(tensor.shape), tensor.dtype.name, name=tensor.name)

        return tf.nest.map_structure(described, self.input)

    def predict_on_batch(self, x: Any) -> Any:
        return to_numpy(self(x, training=False))

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: str | int = "auto",
        steps: int | None = None,
        *unused: Any,
        **unused_by_name: Any,
    ) -> Any:
        _, batches = batches_of(self, self._admitted, (x, None, None), batch_size, steps)
        outputs = [to_numpy(self._eagerly(batch.inputs)) for batch in batches]
        return tree.map_structure(lambda *parts: np.concatenate(parts), *outputs)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: str | int = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        *unused: Any,
        return_dict: bool = False,
        **unused_by_name: Any,
    ) -> Any:
        if self.compiled_loss is None:
            raise ValueError("`evaluate` needs a loss. Call `compile` first.")
        self.reset_metrics()
        _, batches = batches_of(self, self._admitted, (x, y, sample_weight), batch_size, steps)
        for batch in batches:
            self.test_step((self._packed(batch.inputs), batch.y, batch.sample_weight))
        logs = {name: float(value) for name, value in self.get_metrics_result().items()}
        if return_dict:
            return logs
        return list(logs.values()) if len(logs) > 1 else logs["loss"]

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, **options: Any
    ) -> Any:
        return self.evaluate(x, y, sample_weight=sample_weight, **options)


@register
class HardenedKeras2Model(_Hardened, tf_keras.Model):
    """A hardened Functional model."""

    def __init__(
        self,
        inputs: Any,
        outputs: Any,
        name: str | None = None,
        trainable: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(inputs=inputs, outputs=outputs, name=name, trainable=trainable, **kwargs)


@register
class HardenedKeras2Sequential(_Hardened, tf_keras.Sequential):
    """A hardened Sequential model."""


def hardened_keras_2(copy: tf_keras.Model, soft: tf_keras.Model) -> tf_keras.Model:
    """As `as_hardened`. A model of a `GraphTensor` stays as it is, as its spec checks the input."""
    if not copy.inputs or not all(isinstance(x.type_spec, tf.TensorSpec) for x in copy.inputs):
        return copy
    if isinstance(copy, tf_keras.Sequential):
        hardened = HardenedKeras2Sequential([copy.inputs[0], *copy.layers], name=copy.name)
    else:
        hardened = HardenedKeras2Model(inputs=copy.input, outputs=copy.output, name=copy.name)
    if options := scoring_options(keras_2_compile_arguments(soft)):
        hardened.compile("sgd", **options)
    return hardened
