"""The probabilities of classes from those of their pairs: the second method of Wu, Lin and Weng (2004)."""

from __future__ import annotations

from tensorkiln.ir.types import F32
from tensorkiln.loops.builder import Builder
from tensorkiln.loops.memory import Buffer
from tensorkiln.loops.registers import Register
from tensorkiln.primitives import Tensor, arange, kernel, where

# libsvm's. The iteration stops far from its limit, so any others would change the results.
_MAX_SWEEPS = 100
_TOLERANCE = 0.005


def couple(wins: Tensor) -> Tensor:
    """`wins[n, i, j]` is the chance that class i beats class j, and 0 where they are the same.

    The result minimises `p'Qp` subject to `sum(p) = 1`, by descent along one class at a time.
    """
    rows, classes, _ = wins.shape
    assert isinstance(classes, int)
    losses = wins.transpose([0, 2, 1])
    is_diagonal = arange(classes, rank=2).equal(arange(classes))
    form = where(is_diagonal, (losses * losses).sum(2, keepdims=True), -(losses * wins))

    def body(build: Builder, row: Register, q: Buffer, all_p: Buffer, all_qp: Buffer) -> None:
        p, qp = all_p.offset(row * classes), all_qp.offset(row * classes)
        sweeps, value, error = build.variable(0), build.variable(0.0, F32), build.variable(0.0, F32)

        def is_unsettled() -> Register:
            value.value, error.value = 0, 0
            with build.each(classes) as i:
                qp[i] = 0
                with build.each(classes) as j:
                    qp[i] = qp[i] + q[row, i, j] * p[j]
                value.value = value.value + p[i] * qp[i]
            with build.each(classes) as i:
                error.value = error.value.maximum(abs(qp[i] - value.value))
            return (error.value >= _TOLERANCE / classes) & (sweeps.value < _MAX_SWEEPS)

        with build.each(classes) as i:
            p[i] = 1 / classes
        with build.repeat_while(is_unsettled):
            sweeps.value = sweeps.value + 1
            with build.each(classes) as i:
                step = (value.value - qp[i]) / q[row, i, i]
                total = step + 1
                p[i] = p[i] + step
                value.value = (value.value + step * (step * q[row, i, i] + qp[i] * 2)) / (total * total)
                with build.each(classes) as j:
                    qp[j] = (qp[j] + step * q[row, i, j]) / total
                    p[j] = p[j] / total

    return kernel(body, [form], [(F32, (rows, classes))] * 2, tasks=rows, cost=100 * classes * classes)[0]
