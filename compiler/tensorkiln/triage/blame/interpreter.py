"""Runs a module of primitives in NumPy, to see after which pass its values go wrong."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Block, Operation, Value, entry_function
from tensorkiln.primitives import evaluator, tk
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.verification import own_attributes
from tensorkiln.runtime.errors import RunError


class NotInterpretableError(Exception):
    """The module holds an operation that only generated code can run."""


def interpret(module: Operation, inputs: Sequence[Array]) -> list[Array]:
    """Raises `RunError` where the library would."""
    interpreter = _Interpreter()
    outputs = interpreter.run(entry_function(module).body, inputs)
    for position, rank in interpreter.output_ranks.items():
        outputs[position] = outputs[position].reshape(outputs[position].shape[outputs[position].ndim - rank :])
    return outputs


class _Interpreter:
    def __init__(self) -> None:
        self._arrays: dict[Value, Array] = {}
        self._sizes: dict[str, Dim] = {}
        self._layer = 0
        self.output_ranks: dict[int, int] = {}

    def run(self, block: Block, arguments: Sequence[Array]) -> list[Array]:
        self._bind(block.arguments, arguments)
        for operation in block.operations[:-1]:
            self._bind(operation.results, self._evaluate(operation, self._operands(operation)))
        return self._operands(block.terminator)

    def _operands(self, operation: Operation) -> list[Array]:
        return [self._arrays[operand] for operand in operation.operands]

    def _bind(self, values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            self._arrays[value] = array
            for size, actual in zip(tensor_type(value).shape, array.shape, strict=True):
                if name := dims.symbol_name(size):
                    self._sizes[name] = actual

    def _name(self, symbols: Sequence[Dim], values: Sequence[Any]) -> list[Array]:
        self._sizes.update((str(symbol), int(value)) for symbol, value in zip(symbols, values, strict=True))
        return []

    def _layers(self, layers: tk.Layers, operands: list[Array]) -> list[Array]:
        count, carried = layers.count, layers.carried
        state, results = operands[:carried], []
        for layer in range(count):
            self._layer = layer
            self._name(layers.own_sizes, evaluator.specialise(tuple(layers.sizes_in(layer).values()), self._sizes))
            results.append(self.run(layers.body, [*state, *operands[carried + layer :: count]]))
            state = results[-1][:carried]
        return [*state, *(array for each in list(zip(*results, strict=True))[carried:] for array in each)]

    def _evaluate(self, operation: Operation, operands: list[Array]) -> list[Array]:
        raw = own_attributes(operation)
        known = {name: evaluator.specialise(value, self._sizes) for name, value in raw.items()}
        match operation.name:
            case "tk.require":
                if not known["condition"]:
                    raise RunError("".join(map(str, known["message"])))
                return []
            case "tk.output_rank":
                self.output_ranks[known["output"]] = known["rank"]
                return []
            case "tk.define":
                return self._name(raw["binds"], [known["value"]])
            case "tk.bind":
                return self._name(raw["binds"], operands[0].ravel().tolist())
            case "tk.fused":
                return self.run(operation.body, operands)
            case "tk.if":
                return self.run(operation.regions[0 if known["condition"] else 1].blocks[0], [])
            case "tk.layer_constant":
                return [raw["values"][self._layer].read()]
            case "tk.layers" if isinstance(operation, tk.Layers):
                return self._layers(operation, operands)
            case "tk.loop":
                for trip in range(known["trips"]):
                    if not np.all(operands[0]):
                        break
                    self._name([raw["trip"]], [trip])
                    before, operands = operands, self.run(operation.body, operands)
                    for position in raw.get("appended", ()):
                        operands[position] = np.concatenate([before[position], operands[position]])
                return operands
        if not evaluator.can_evaluate(operation.name):
            raise NotInterpretableError(operation.name)
        result = evaluator.specialise(operation.result.type, self._sizes)
        return [evaluator.evaluate(operation.name, operands, known, result)]
