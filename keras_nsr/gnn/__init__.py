"""The TF-GNN convolution. Import this before `tensorflow_gnn`: it switches `tf.keras` to Keras 2.

`import keras` stays Keras 3.
"""

from keras_nsr.gnn.switch import require_packages, switch_to_keras_2

require_packages()
switch_to_keras_2()

from keras_nsr.gnn import formulas  # noqa: E402, F401 (it registers them)
from keras_nsr.gnn.conv import NSRConv  # noqa: E402

__all__ = ["NSRConv"]
