"""Checking the node indices of a graph's edges."""

from keras import ops

from keras_nsr._core.numerics import Tensor, dtype_of, is_integer, widest
from keras_nsr._core.running import is_concrete


def check_indices(name: str, indices: Tensor, values: Tensor, rows: Tensor, what: str) -> None:
    """Where they can be read: that each of `rows`, which are `what`, has a node of `values`."""
    if not is_integer(indices):
        raise TypeError(f"`{name}` must be integers. Received dtype {dtype_of(indices)}.")
    if not is_concrete(indices) or None in (values.shape[0], rows.shape[0]):
        return
    array, nodes = ops.convert_to_numpy(indices), values.shape[0]
    if len(array) != rows.shape[0]:
        raise ValueError(f"There are {rows.shape[0]} {what} but {len(array)} {name}.")
    if len(outside := array[(array < 0) | (array >= nodes)]):
        raise ValueError(f"`{name}` holds {outside[0]}, but there are only {nodes} nodes.")


def indices_in_range(
    name: str, indices: Tensor, values: Tensor, edge_features: Tensor
) -> tuple[Tensor, Tensor]:
    """The indices as int32, with 0 for one that is no node's; and whether there is such a one."""
    check_indices(name, indices, values, edge_features, "rows of edge features")
    wide = ops.cast(indices, widest("int"))
    nodes = ops.cast(ops.shape(values)[0], widest("int"))
    inside = (wide >= 0) & (wide <= nodes - 1)
    return ops.where(inside, ops.cast(wide, "int32"), 0), ops.reshape(~ops.all(inside), (1, 1))
