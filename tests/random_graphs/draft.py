"""A graph that grows a node at a time, and knows each of its values on a few sets of inputs.

A node is kept only if ONNX Runtime and onnx.reference both run it and agree, since neither is safe alone.
"""

from dataclasses import dataclass

import numpy as np
from onnx import ValueInfoProto, helper
from tests.support.compiling import ONNX_RUNTIME, REFERENCE
from tests.support.models import graph_model

from tensorkiln.triage.comparison import Tolerance, compare

OPSET = 21
_MAX_ELEMENTS = 500_000
_MAX_MAGNITUDE = 1000
# What rounding may cost a value, as a share of the largest number on the way to it.
_ROUNDING = 2e-5


class RefusedError(Exception):
    """This move does not suit this graph."""


@dataclass(frozen=True, eq=False)
class Value:
    """`samples` has an array for each set of inputs. One that `is_exact` has met no rounding, so it may be compared."""

    name: str
    samples: list
    is_exact: bool = True
    scale: float = 1.0

    @property
    def dtype(self):
        return self.samples[0].dtype

    @property
    def rank(self):
        return self.samples[0].ndim

    @property
    def shape(self):
        """A number for each size that is the same in all samples, and a tuple for each that varies."""
        sizes = zip(*(sample.shape for sample in self.samples), strict=True)
        return [size if len(set(size)) > 1 else size[0] for size in sizes]

    @property
    def count(self):
        return max(sample.size for sample in self.samples)

    @property
    def tolerance(self):
        return Tolerance(rtol=0, atol=0) if self.is_exact else Tolerance(rtol=1e-4, atol=_ROUNDING * self.scale)


class Draft:
    def __init__(self, random, sample_count):
        self.random = random
        self.sample_count = sample_count
        self.values = []
        self._numbers = np.random.default_rng(random.getrandbits(64))
        self._nodes = []
        self._inputs = {}
        self._constants = {}
        self._named = 0

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, suits=lambda value: True):
        """Often the newest value, which makes chains, and otherwise any, which makes shared intermediates."""
        candidates = [value for value in self.values if suits(value)]
        if not candidates:
            raise RefusedError
        return candidates[-1] if self.chance(0.7) else self.random.choice(candidates)

    def fresh(self, shape, dtype=np.float32, *, low=-2, high=2, constant=0.5):
        """Random numbers in [low, high), as a weight with the probability `constant` and otherwise as an input."""
        shapes = [
            [size[sample] if isinstance(size, tuple) else size for size in shape] for sample in range(self.sample_count)
        ]
        if max(np.prod(sizes) for sizes in shapes) > _MAX_ELEMENTS:
            raise RefusedError
        draw = self._numbers.uniform if np.dtype(dtype).kind == "f" else self._numbers.integers
        samples = [np.asarray(draw(low, high, sizes), dtype) for sizes in shapes]
        if all(isinstance(size, int) for size in shape) and self.chance(constant):
            return self.given(samples[0])
        return self._input(samples)

    def given(self, contents, dtype=None, *, constant=1.0):
        """These very contents, as a weight with the probability `constant`."""
        samples = [np.asarray(contents, dtype)] * self.sample_count
        if not self.chance(constant):
            return self._input(samples)
        value = Value(self._name("w"), samples)
        self._constants[value.name] = samples[0]
        return value

    def _input(self, samples):
        value = Value(self._name("x"), samples)
        # Equal sizes share a name, unless one goes without.
        shape = [size if isinstance(size, int) else None if self.chance(0.2) else f"n{size}" for size in value.shape]
        self._inputs[value] = helper.make_tensor_value_info(
            value.name, helper.np_dtype_to_tensor_dtype(value.dtype), shape
        )
        return value

    def _name(self, stem):
        self._named += 1
        return f"{stem}{self._named}"

    def add(self, op, *operands, rounds=False, outputs=1, **attributes):
        """A node's result, or its results. `rounds` says that it may round floats."""
        names = [self._name("v") for _ in range(outputs)]
        node = helper.make_node(op, [x.name if x else "" for x in operands], names, name=names[0], **attributes)
        operands = list(dict.fromkeys(filter(None, operands)))
        first, second = (self._evaluate(oracle, node, operands) for oracle in (ONNX_RUNTIME, REFERENCE))
        results = []
        for name, samples, others in zip(names, first, second, strict=True):
            largest = np.max([np.abs(sample.astype(float)).max(initial=0) for sample in samples])
            is_real = samples[0].dtype.kind == "f"
            is_exact = not is_real or (not rounds and all(x.is_exact for x in operands))
            value = Value(name, samples, is_exact, max([largest, *(x.scale for x in operands)]) if is_real else 1.0)
            if value.count > _MAX_ELEMENTS or not largest <= (_MAX_MAGNITUDE if is_real else 2**24):
                raise RefusedError
            if any(compare(name, *pair, value.tolerance).kind for pair in zip(samples, others, strict=True)):
                raise RefusedError
            results.append(value)
        self._nodes.append(node)
        self.values += results
        return results[0] if outputs == 1 else results

    def _evaluate(self, oracle, node, operands):
        model = graph_model([node], {x.name: x.samples[0] for x in operands}, node.output, OPSET, dynamic=True)
        try:
            runs = [oracle.run(model, [x.samples[run] for x in operands]) for run in range(self.sample_count)]
        except Exception as error:
            raise RefusedError from error
        return [list(samples) for samples in zip(*runs, strict=True)]

    def finish(self):
        """The model, its inputs and its outputs: each value that nothing reads, and a few that something does."""
        read = {name for node in self._nodes for name in node.input}
        outputs = [x for x in self.values if x.name not in read or self.chance(0.1)]
        read |= {x.name for x in outputs}
        inputs = [x for x in self._inputs if x.name in read]
        constants = {name: array for name, array in self._constants.items() if name in read}
        model = graph_model(self._nodes, {}, [], OPSET, constants=constants)
        model.graph.input.extend(self._inputs[x] for x in inputs)
        model.graph.output.extend(ValueInfoProto(name=x.name) for x in outputs)
        return model, inputs, outputs
