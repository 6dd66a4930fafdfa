"""A hardened `NSRSort` as a function to print."""

from collections.abc import Hashable, Sequence

import keras

from keras_nsr.harden.routines import input_columns, only_layer
from keras_nsr.layers.sorting.exact import ExactSort
from keras_nsr.routine.nodes import Type, Variable
from keras_nsr.routine.printers.statements import Assign, For, Function, Return, Sort, failing_if


def sort_function(model: keras.Layer, feature_names: Sequence[Hashable] | None) -> Function:
    """It takes a list for each column. It gives those in order, or else each row's rank."""
    layer = only_layer(model, ExactSort)
    if layer.order is None:
        raise ValueError(
            f"The layer '{layer.name}' can be printed only if one column decides its order. Print "
            "its `comparator`."
        )
    n, i = Variable("n", Type.INDEX), Variable("i", Type.INDEX)
    given = [column.parameter(n) for column in input_columns(model, feature_names)]
    order = Variable("order", Type.INDEX, n, note="gets the index of the row in each place")
    row = ("Item", order, i)

    if layer.gives == "ranks":
        results = [Variable("rank", Type.INDEX, n, note="gets each row's place, from 0")]
        copying = For(i, n, [Assign(("Item", results[0], row), i)])
    else:
        count = layer.k or n
        results = [Variable(f"sorted {x.name}", x.type, count, note="gets a column") for x in given]
        pairs = zip(results, given, strict=True)
        copying = For(
            i, count, [Assign(("Item", new, i), ("Item", old, row)) for new, old in pairs]
        )

    column, falls = layer.order
    check = (
        failing_if(("Lt", n, layer.k), f"there are fewer than {layer.k} rows") if layer.k else []
    )
    body = [*check, Sort(order, given[column], bool(falls)), copying, Return(results)]
    return Function(given, body, [*results, order], needs_guards=False)
