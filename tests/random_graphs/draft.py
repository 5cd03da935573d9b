"""A graph that grows a node at a time, and knows each of its values on a few sets of inputs.

A node is kept only if ONNX Runtime and onnx.reference both run it and agree, since neither is safe alone.
"""

from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from onnx import ValueInfoProto, helper
from tests.support.compiling import ONNX_RUNTIME, REFERENCE
from tests.support.models import graph_model

from tensorkiln.accuracy.comparison import Tolerance, compare

OPSET = 21
_MAX_ELEMENTS = 500_000
_MAX_MAGNITUDE = 1000
# What rounding may cost a value, as a share of the largest number on the way to it.
_ROUNDING = 2e-5


class RefusedError(Exception):
    """This move does not suit this graph."""


@dataclass(frozen=True, eq=False)
class Value:
    """`samples` has an array for each set of inputs. One that `is_exact` has only one right answer, bit for bit.

    One that `is_steady` may differ from the oracles' by rounding, but not from one level of optimisation to another.
    """

    name: str
    samples: list
    is_exact: bool = True
    scale: float = 1.0
    is_steady: bool = False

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
    def is_finite(self):
        return all(np.isfinite(sample).all() for sample in self.samples)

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
        self.shown = []

    def chance(self, probability):
        return self.random.random() < probability

    @contextmanager
    def all_or_nothing(self):
        values, count, shown = list(self.values), len(self._nodes), list(self.shown)
        try:
            yield
        except RefusedError:
            self.values, self._nodes, self.shown = values, self._nodes[:count], shown
            raise

    def pick(self, suits=lambda value: True):
        """Often the newest value, which makes chains, and otherwise any, which makes shared intermediates.

        Operators differ too much among runtimes in what they make of NaN, so only chosen ones are given any.
        """
        candidates = [value for value in self.values if suits(value) and value.is_finite]
        if not candidates:
            raise RefusedError
        return candidates[-1] if self.chance(0.7) else self.random.choice(candidates)

    def fresh(self, shape, dtype=np.float32, *, low=-2, high=2, constant=0.5, shaped=None):
        """Random numbers in [low, high), as a weight with the probability `constant` and otherwise as an input.

        `shaped` makes something else of each array.
        """
        shapes = [
            [size[sample] if isinstance(size, tuple) else size for size in shape] for sample in range(self.sample_count)
        ]
        if max(np.prod(sizes) for sizes in shapes) > _MAX_ELEMENTS:
            raise RefusedError
        draw = self._numbers.uniform if np.dtype(dtype).kind == "f" else self._numbers.integers
        samples = [np.asarray(draw(low, high, sizes), dtype) for sizes in shapes]
        samples = [np.asarray(shaped(sample), dtype) for sample in samples] if shaped else samples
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

    def add(self, op, *operands, rounds=False, outputs=1, is_steady=False, may_be_nan=False, **attributes):
        """A node's result, or its results. `rounds` says that it may round floats in more ways than one."""
        names = [self._name("v") for _ in range(outputs)]
        node = helper.make_node(op, [x.name if x else "" for x in operands], names, name=names[0], **attributes)
        operands = list(dict.fromkeys(filter(None, operands)))
        first, second = (self._evaluate(oracle, node, operands) for oracle in (ONNX_RUNTIME, REFERENCE))
        results = []
        for name, samples, others in zip(names, first, second, strict=True):
            sizes = [np.abs(sample.astype(float)) for sample in samples]
            largest = np.max([size.max(initial=0, where=np.isfinite(size) | (not may_be_nan)) for size in sizes])
            is_real = samples[0].dtype.kind == "f"
            is_exact = not is_real or (not rounds and all(x.is_exact for x in operands))
            scale = max([largest, *(x.scale for x in operands)]) if is_real else 1.0
            value = Value(name, samples, is_exact, scale, is_steady)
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
        outputs = [x for x in self.values if x.name not in read or x in self.shown or self.chance(0.1)]
        read |= {x.name for x in outputs}
        inputs = [x for x in self._inputs if x.name in read]
        constants = {name: array for name, array in self._constants.items() if name in read}
        model = graph_model(self._nodes, {}, [], OPSET, constants=constants)
        model.graph.input.extend(self._inputs[x] for x in inputs)
        model.graph.output.extend(ValueInfoProto(name=x.name) for x in outputs)
        return model, inputs, outputs
