"""Opens models, weights and pickles of earlier formats. `tests/released/` holds samples of them.

Any part of the package may call this module, so it imports none. Where it needs a class, it names
it by the path that pickles store.
"""

import importlib
import json
import math
import pkgutil
import sys
import types
import warnings
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import keras

# For a layer's class and its subclasses: what a saved config means by each key that it lacks.
# A new option needs an entry if its default would change the answers or weights of a saved layer.
ABSENT_KEYS: dict[str, dict[str, Any]] = {
    "AdaptiveLayer": {"adaptive": False},
    "Keras3Layer": {"freeze_parts": False},
    "NAU": {"snap": False},
    "NMU": {"snap": False},
    "RedundantNSR": {"prune": False},
}

# The paths that pickles store, and where those modules and classes are now.
MOVED_MODULES = {
    "keras_nsr.complexity.fit.fitting": "keras_nsr.complexity.fit",
    "keras_nsr.complexity.formula.layer": "keras_nsr.complexity.formula",
    "keras_nsr.exact.layer": "keras_nsr.routine.layer",
    "keras_nsr.symbolic.layer": "keras_nsr.routine.layer",
    "keras_nsr.mrcn.estimate.measure": "keras_nsr.mrcn.estimate.result",
    "keras_nsr.mrcn.machine.values.layer": "keras_nsr.mrcn.machine.value_layer",
    "keras_nsr.mrcn.machine.values.wiring": "keras_nsr.mrcn.machine.wiring",
    "keras_nsr.mrcn.measure": "keras_nsr.mrcn.estimate.result",
    "keras_nsr.mrcn.result": "keras_nsr.mrcn.estimate.result",
}
MOVED_CLASSES: dict[str, str] = {}  # "module:Class", out of a module that still exists
_PROGRAM, _FIELDS = "keras_nsr.mrcn.program.program:MachineProgram", "keras_nsr._migrate:Fields"
REMOVED_MODULES = {  # with what stands for each of their classes
    "keras_nsr.mrcn.estimate.tables.symbol_table": {"SymbolTable": _PROGRAM},
    "keras_nsr.mrcn.estimate.tables.transitions": {"Action": _FIELDS, "Cell": _FIELDS},
    "keras_nsr.mrcn.estimate.tables.value_table": {"Action": _FIELDS, "ValueTable": _PROGRAM},
}
MERGED_LAYERS = {  # by the names that saved models store
    "keras_nsr>ExactProgram": "keras_nsr>Exact",
    "keras_nsr>ExactProgramCell": "keras_nsr>ExactCell",
}
_RELATIONS = ("Gt", "Ge", "Lt", "Le", "Eq", "Ne")


def restore_pickled_paths() -> None:
    """Lets `pickle` and Keras find what has moved. The package's import ends with it."""
    for stored, current in MOVED_MODULES.items():
        sys.modules[stored] = importlib.import_module(current)
    for stored, current in MOVED_CLASSES.items():
        module, name = stored.split(":")
        setattr(importlib.import_module(module), name, pkgutil.resolve_name(current))
    for stored, classes in REMOVED_MODULES.items():
        sys.modules[stored] = types.ModuleType(stored)
        for name, current in classes.items():
            setattr(sys.modules[stored], name, pkgutil.resolve_name(current))
    registered = keras.saving.get_custom_objects()
    for stored, current in MERGED_LAYERS.items():
        registered[stored] = registered[current]


def layer_config(cls: type, saved: Mapping[str, Any]) -> dict[str, Any]:
    """A saved config of the class, with the keys that its format did not have."""
    config = dict(saved)
    # A user's class may share a name with one of ours.
    ours = {base.__name__ for base in cls.__mro__ if base.__module__.startswith("keras_nsr.")}
    for name in ours & ABSENT_KEYS.keys():
        config = ABSENT_KEYS[name] | config
    if "Exact" in ours and "formulas" in config:
        return _exact_config(config)
    return _cell_config(config) if "ExactCell" in ours and "lines" in config else config


def _exact_config(config: dict[str, Any]) -> dict[str, Any]:
    """Up to 0.2.0, formulas were trees over numbered columns: the inputs, and then the steps."""
    width, version = config.pop("width"), config.pop("version", 1)
    trees, lines = json.loads(config.pop("formulas")), json.loads(config.pop("steps", "[]"))
    columns = list(range(width + len(lines)))

    outputs = []
    for tree in trees:
        node = _node(tree, columns, version)
        outputs.append(["Float", node] if version == 1 and _multiplies_columns(tree) else node)
    steps = [[width + i, _node(line, columns, version)] for i, line in enumerate(lines)]
    names = ["r"] if len(lines) == 1 else [f"r{i}" for i in range(len(lines))]
    routine = _routine(width, names, [], steps, outputs, config.pop("whole", False))
    return config | {"routine": routine}


def _cell_config(config: dict[str, Any]) -> dict[str, Any]:
    """An `ExactProgramCell`'s columns were the item, earlier items, old registers and new ones."""
    lines, starts = json.loads(config.pop("lines")), json.loads(config.pop("starts"))
    features, history, units = (config.pop(key) for key in ("features", "history", "units"))
    count, window = len(lines), features * (1 + history)
    earlier, registers = range(features, window), range(window, window + count)
    prefixes = ["prev" if lag == 1 else f"prev{lag}" for lag in range(1, history + 1)]
    names = [f"{prefix}_x{i}" for prefix in prefixes for i in range(features)]
    names += ["state"] if count == 1 else [f"r{i}" for i in range(count)]

    columns, steps = [*range(window), *registers, *registers], []
    for index, register in enumerate(registers):
        node = _node(lines[index], columns)
        if json.dumps(["column", register]) in json.dumps(lines[index + 1 :]):  # its old value
            columns[register] = features + len(names)
            names.append(f"old_{names[register - features]}")
            steps.append([columns[register], ["Variable", register]])
        steps.append([register, node])
    steps += [[column, ["Variable", column - features]] for column in reversed(earlier)]

    states = [[r, _node(start, columns)] for r, start in zip(registers, starts, strict=True)]
    states = [*states[-units:], *states[:-units], *([column, 0] for column in earlier)]
    outputs = [["Variable", register] for register in registers[-units:]]
    routine = _routine(features, names, states, steps, outputs, config.pop("whole"))
    state_size = [units, *[1] * (count - units), *[features] * history, *[1] * any(starts)]
    return config | {"routine": routine, "state_size": state_size}


def _routine(
    width: int, names: list[str], states: Any, steps: Any, outputs: Any, whole: bool
) -> str:
    """The JSON text of a `Routine` in format 3."""
    return json.dumps(
        {
            "format": 3,
            "variables": [*(f"x{i}" for i in range(width)), *names],
            "inputs": width,
            "states": states,
            "steps": steps,
            "outputs": outputs,
            "whole": whole,
            "domain": {"spans": [[1, None, 1]], "bounds": []},
            "tables": [],
        }
    )


def _node(tree: Any, columns: list[int], version: int = 2) -> Any:
    """A tree had sympy's operations. `columns` has the variable that each column has become."""

    def converted(part: Any) -> Any:
        match part:
            case float() if math.isfinite(part):
                exact = Fraction(repr(part))
                return int(part) if part % 1 == 0 else ["Fraction", *exact.as_integer_ratio()]
            case ["column", int(index)] if 0 <= index < len(columns):
                return ["Variable", columns[index]]
            case ["Mul", int(above), ["Pow", int(below), -1]]:
                return ["Fraction", above, below]
            case ["Mul", *factors]:
                return quotient(factors)
            case ["Pow", _, _]:
                return quotient([part])
            case ["Piecewise", value, _]:
                return converted(value)
            case ["Piecewise", value, condition, *others]:
                return ["If", *map(converted, [condition, value, ["Piecewise", *others]])]
            case [name, *sides] if name in _RELATIONS and version == 1:
                return [name, *(_as_float_if_large(converted(side)) for side in sides)]
            case [name, *operands]:
                return ["IsMissing" if name == "isnan" else name, *map(converted, operands)]
        return part

    def quotient(factors: list[Any]) -> Any:
        above, below = [], []
        for factor in factors:
            match factor:
                case ["Pow", base, -1]:
                    below.append(converted(base))
                case ["Pow", base, int() | float() as exponent] if exponent < 0:
                    below.append(["pow", converted(base), converted(-exponent)])
                case ["Pow", base, exponent]:
                    above.append(["pow", converted(base), converted(exponent)])
                case _:
                    above.append(converted(factor))
        return ["Divide", _product(above), _product(below)] if below else _product(above)

    return converted(tree)


def _product(factors: list[Any]) -> Any:
    return ["Mul", *factors] if len(factors) > 1 else (factors or [1])[0]


def _as_float_if_large(node: Any) -> Any:
    """0.1.0 wrote a large float as the integer that it prints as."""
    is_large = isinstance(node, int) and 2**24 < abs(node) < 2**1023
    return float(node) if is_large and Fraction(repr(float(node))) == node else node


def _multiplies_columns(tree: Any) -> bool:
    """In 0.1.0, such a result came out as floats."""
    match tree:
        case ["Pow", *_]:
            return True
        case ["Mul", *factors] if sum(isinstance(factor, list) for factor in factors) > 1:
            return True
        case [name, *operands] if name not in (*_RELATIONS, "isnan"):
            return any(map(_multiplies_columns, operands))
    return False


def adaptive_weights(layer: Any, store: Mapping[str, Any]) -> Mapping[str, Any]:
    """An `AdaptiveLayer`'s saved weights. Those without a pace get one whose schedule has ended."""
    count = len(store.keys())
    if layer.pace is None or count != len(layer.weights) - 1:
        return store
    values = [store[str(index)] for index in range(count)]
    place = [weight is layer.pace.variable for weight in layer.weights].index(True)
    values.insert(place, layer.pace.start(progress=1.0))
    return {str(index): value for index, value in enumerate(values)}


def warn_of_trained_parts(wrapper: Any) -> None:
    """For a built `Keras3Layer`, whose frozen parts are trained if it lacks `freeze_parts`.

    Loading cannot turn that on, as Keras 2 orders the weights of a `.h5` file by what is frozen.
    """
    if len(wrapper.trainable_weights) > len(wrapper.keras3_layer.trainable_weights):
        warnings.warn(
            f"The frozen parts of '{wrapper.name}' would be trained, as they were in 0.1.0. To "
            "freeze them, set its `freeze_parts` to True once the weights have loaded.",
            stacklevel=3,
        )


def estimate_attributes(pickled: dict[str, Any]) -> dict[str, Any]:
    """A pickled `Estimate`'s attributes. Up to 0.2.0, its model was a plain Functional one."""
    model = pickled.get("model")
    if model is None or hasattr(model, "headers"):
        return pickled
    return pickled | {"model": pkgutil.resolve_name("keras_nsr.harden.model:guarded")(model)}


class Fields(tuple):
    """Opens a pickled named tuple as a plain one."""

    def __new__(cls, *fields: Any) -> Any:
        return fields


def program_attributes(pickled: dict[str, Any]) -> dict[str, Any]:
    """A pickled `Estimate.program`'s attributes. In 0.2.0, each machine had its own class."""
    if "step" in pickled:
        return pickled
    if "wiring" in pickled:
        weights_class = pkgutil.resolve_name("keras_nsr.mrcn.program.rules:HardWeights")
        fields = (pickled[key] for key in ("wiring", "weights", "output_length", "steps"))
        program = weights_class(*fields).program()
        step, frame = program.step, program.frame
    else:
        step, frame = _symbol_table_of_0_2_0(pickled)
    return {"step": step, "frame": frame, "checked_up_to": pickled["checked_up_to"]}


def _symbol_table_of_0_2_0(pickled: dict[str, Any]) -> tuple[Any, Any]:
    """Each head saw a symbol and its flags. Writes named their heads, and moves could be `None`."""
    frames = importlib.import_module("keras_nsr.mrcn.program.frame")
    table_step = pkgutil.resolve_name("keras_nsr.mrcn.program.step:table_step")
    layout = pickled["layout"]
    no_moves, blank = (0,) * len(layout.columns), -1

    def sight(cells: Any) -> Any:
        symbols = tuple(cells[head][0] for head in layout.readers)
        return frames.Sight(symbols, tuple(cell[1:] for cell in cells))

    def action(writes: Any, moves: Any, state: int) -> Any:
        symbols = tuple(dict(writes).get(head, blank) for head in layout.writers)
        return frames.Action(symbols, moves or no_moves, state if moves else frames.STOPPED)

    transitions = [
        {sight(cells): action(*fields) for cells, fields in actions.items()}
        for actions in pickled["transitions"]
    ]
    formulas = pickled["output_length"], pickled["steps"]
    frame = frames.Frame(
        layout.read_heads, layout.write_heads, *formulas, no_moves, layout.in_place
    )
    return table_step(frame, transitions), frame


def rule_attributes(pickled: dict[str, Any]) -> dict[str, Any]:
    """A pickled `Rule`'s attributes, in today's format."""
    attributes = dict(pickled) if "_schema" in pickled else _rule_of_0_1_0(pickled)
    if "_layer" in attributes:
        attributes["_routine"] = attributes.pop("_layer").routine
    return attributes


def _rule_of_0_1_0(pickled: dict[str, Any]) -> dict[str, Any]:
    """That version read only numbers and times, and judged only the held-out rows."""
    kind_class = pkgutil.resolve_name("keras_nsr.search.table:Kind")
    precision_class = pkgutil.resolve_name("keras_nsr.search.values.target:Precision")
    findings_class = pkgutil.resolve_name("keras_nsr.rules.findings:Findings")

    kept = {key: pickled[key] for key in ("_layer", "expression", "score", "held_out", "fits")}
    findings = findings_class(
        score=pickled["score"],
        held_out=pickled["held_out"],
        fits=pickled["fits"],
        error=pickled["_error"],
        guess=pickled["_guess"],
    )
    return kept | {
        "classes": None,
        "exact": False,
        "_findings": findings,
        "_kind": kind_class.NUMBER,
        "_precision": precision_class(),
        "_schema": _schema_of_0_1_0(pickled),
    }


def _schema_of_0_1_0(pickled: dict[str, Any]) -> Any:
    """That version took every date for a duration, and its models took every column."""
    kind_class = pkgutil.resolve_name("keras_nsr.search.table:Kind")
    schema_class = pkgutil.resolve_name("keras_nsr.rules.schema:Schema")

    names, times = pickled["_names"], pickled["_times"]
    columns = list(range(len(names)))
    return schema_class(
        names=names,
        keys=pickled["_keys"],
        kinds=[kind_class.DURATION if i in times else kind_class.NUMBER for i in columns],
        dtypes=pickled["_dtypes"],
        needed=[i for i in columns if names[i] in pickled["expression"].free_symbols],
        taken=columns,
        tells_times_apart=False,
    )
