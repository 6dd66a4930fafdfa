"""The private names of Keras 2 that the wrapper relies on."""

import keras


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
