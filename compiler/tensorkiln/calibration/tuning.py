"""Calibrates a module: notes on each product its precision and its prepared weights, and measures the result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from tensorkiln.calibration import fitting, trials
from tensorkiln.calibration.budget import Options, fastest_within
from tensorkiln.calibration.errors import Outputs, squared_errors
from tensorkiln.calibration.observed import Observed, view_of
from tensorkiln.calibration.trials import Build, Choice, Sample
from tensorkiln.diagnostics import InvalidError
from tensorkiln.flags import Flags, Precision
from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Operation, entry_function
from tensorkiln.precision.choice import (
    byte_format,
    cycles_at,
    is_depthwise,
    narrowable,
    needs_fixed_steps,
    precisions_for,
    products_taken,
)
from tensorkiln.precision.prepared import levels, whole_row_levels
from tensorkiln.precision.report import ERROR_SHARE, note_measurement
from tensorkiln.primitives import tk, views
from tensorkiln.primitives.constants import contents, is_constant
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.targets.target import Target

# Every so many samples one is set aside, to check the result on.
LEAST_FOR_BUDGET = _CHECK_EVERY = 4
# The multiplications that measuring every product may take, and the most samples for each.
_SEARCH_WORK, _MOST_TRIED = 3e12, 8
# Of the budget, so that the first choice usually passes its check.
_AIM = 0.95
_MAX_CHECKS = 5
# A narrower format must be this much quicker to be worth any error.
_WORTHWHILE = 0.95
# Bytes that gain little may raise an output's error only by this factor, or only to this much.
_TOLERATED_FACTOR, _TOLERATED_ERROR = 1.25, 0.02
_IN_BYTES: frozenset[Precision] = frozenset(("int8", "int4"))


def calibrate(
    module: Operation,
    samples: Sequence[Sample],
    flags: Flags,
    target: Target,
    build: Build,
    tell: Callable[[str], None],
) -> None:
    if len(samples) < (least := 1 if flags.max_error is None else LEAST_FOR_BUDGET):
        found = ", ".join(f"'{sample.name}'" for sample in samples) or "none"
        message = f"the calibration data must hold at least {least} samples, but has {len(samples)}: {found}"
        raise InvalidError("bad-calibration-data", message, help="give about 32 typical inputs")
    for sample in samples:
        if {getattr(value, "size", None) for value in sample.inputs} == {0}:
            raise InvalidError("bad-calibration-data", f"'{sample.name}' has no elements", help="leave that sample out")
    _Tuning(module, samples, target, build, tell).run(flags.narrowest, flags.max_error)


class _Tuning:
    def __init__(
        self, module: Operation, samples: Sequence[Sample], target: Target, build: Build, tell: Callable[[str], None]
    ) -> None:
        self._module, self._target, self._build, self._tell = module, target, build, tell
        self._aside = samples[_CHECK_EVERY - 1 :: _CHECK_EVERY]
        self._samples = [sample for at, sample in enumerate(samples, 1) if at % _CHECK_EVERY]
        self._choices: dict[tuple[tk.Product, Precision], Choice] = {}
        self._expected: list[Outputs] = []

    def run(self, narrowest: Precision, budget: float | None) -> None:
        ladders = {x: precisions_for(x, narrowest, self._target, self._sizes) for x in narrowable(self._module)}
        if budget is not None:
            ladders = {product: self._quickening(product, ladder) for product, ladder in ladders.items()}
        self._observe_and_prepare(ladders if budget is not None else {x: ladder[-1:] for x, ladder in ladders.items()})
        ladders |= {x: ["f32"] for x in ladders if needs_fixed_steps(x) and (x, "int8") not in self._choices}
        chosen, errors = self._narrowest(ladders) if budget is None else self._search(ladders, budget)
        for product, precision in chosen.items():
            self._choice(product, precision).note_on(product)
        note_measurement(self._module, np.sqrt(errors).tolist(), len(self._samples), len(self._aside))

    def _choice(self, product: tk.Product, precision: Precision) -> Choice:
        return self._choices.get((product, precision), Choice(precision))

    @cached_property
    def _sizes(self) -> Mapping[str, Dim]:
        """The open sizes, as the first sample has them."""
        given = zip(entry_function(self._module).body.arguments, self._samples[0].inputs, strict=False)
        axes = (zip(views.shape_of(x), getattr(array, "shape", ()), strict=False) for x, array in given)
        return {name: actual for pairs in axes for size, actual in pairs if (name := dims.symbol_name(size))}

    def _cycles(self, product: tk.Product, precision: Precision) -> float:
        return cycles_at(product, precision, self._target, self._sizes)

    def _quickening(self, product: tk.Product, precisions: Sequence[Precision]) -> list[Precision]:
        ladder = list(precisions[:1])
        for precision in precisions[1:]:
            if self._cycles(product, precision) < _WORTHWHILE * self._cycles(product, ladder[-1]):
                ladder.append(precision)
        return ladder

    def _counted(self, what: str, items: Sequence[object]) -> Iterator[int]:
        for at in range(len(items)):
            self._tell(f"{what} {at + 1} of {len(items)}")
            yield at

    def _observe_and_prepare(self, ladders: Mapping[tk.Product, Sequence[Precision]]) -> None:
        """A product in a branch or a loop does without data, as do all where only the weights become bytes."""
        format, outermost = byte_format(self._target), set(entry_function(self._module).body.operations)
        sharing: dict[object, list[tk.Product]] = defaultdict(list)
        for product, ladder in ladders.items():
            is_fitted = product in outermost and is_constant(product.weights) and not _IN_BYTES.isdisjoint(ladder)
            if format is not None and is_fitted:
                sharing[product if is_depthwise(product) else (product.rows, type(product))].append(product)
        observed = self._observe([product for products in sharing.values() for product in products])
        groups, tops = list(sharing.values()), levels(format)
        for products in (groups[at] for at in self._counted("rounding the weights of layer", groups)):
            seen, weights = [observed[view_of(x)] for x in products], [next(contents(x.weights)) for x in products]
            if not seen[0].is_usable or not all(np.isfinite(each.sum()) for each in weights):
                continue
            if is_depthwise(products[0]):
                prepared = fitting.prepare_depthwise(weights[0], seen[0], whole_row_levels(format))
                self._choices[products[0], "int8"] = Choice("int8", prepared)
                continue
            scaling = (fitting.scale_image if isinstance(products[0], tk.Conv) else fitting.scale_rows)(
                seen[0], weights, tops
            )
            for product, rows, matrix in zip(products, seen, weights, strict=True):
                for precision in _IN_BYTES.intersection(ladders[product]):
                    prepared = fitting.prepare(matrix, rows, scaling, tops[1], in_nibbles=precision == "int4")
                    self._choices[product, precision] = Choice(precision, prepared)

    def _observe(self, products: Sequence[tk.Product]) -> dict[Hashable, Observed]:
        seeing = {view_of(product): product for product in products}
        observed = {view: Observed(product, len(self._samples)) for view, product in seeing.items()}
        shown = list(dict.fromkeys(product.rows for product in seeing.values()))
        self._tell("compiling in f32")
        model = self._build(trials.showing(self._module, shown))
        own = len(model.output_names) - len(shown)
        for at in self._counted("observing sample", self._samples):
            arrays = dict(zip(shown, self._samples[at].run_on(model)[own:], strict=True))
            for view, product in seeing.items():
                observed[view].add(arrays[product.rows])
        self._expected = [sample.run_on(model)[:own] for sample in self._aside or self._samples]
        return observed

    def _check(self, chosen: Mapping[tk.Product, Precision]) -> Array:
        self._tell("checking the result")
        model = self._build(trials.with_choices(self._module, {x: self._choice(x, at) for x, at in chosen.items()}))
        return squared_errors(zip((x.run_on(model) for x in self._aside or self._samples), self._expected, strict=True))

    def _narrowest(
        self, ladders: Mapping[tk.Product, Sequence[Precision]]
    ) -> tuple[dict[tk.Product, Precision], Array]:
        """Attention and depthwise convolutions gain little from bytes, and keep them only if they cost little."""
        chosen = {product: ladder[-1] for product, ladder in ladders.items()}
        marginal = [x for x, at in chosen.items() if at == "int8" and (is_depthwise(x) or not is_constant(x.weights))]
        wider = chosen | {product: ladders[product][-2] for product in marginal}
        errors = self._check(chosen)
        if wider == chosen or (errors <= _TOLERATED_ERROR**2).all():
            return chosen, errors
        wider_errors = self._check(wider)
        is_tolerated = (errors <= np.maximum(_TOLERATED_FACTOR**2 * wider_errors, _TOLERATED_ERROR**2)).all()
        return (chosen, errors) if is_tolerated else (wider, wider_errors)

    def _search(
        self, ladders: Mapping[tk.Product, Sequence[Precision]], budget: float
    ) -> tuple[dict[tk.Product, Precision], Array]:
        """Each failed check aims lower, by as much as the estimate was out. The last takes f32 throughout."""
        plain: dict[tk.Product, Precision] = dict.fromkeys(ladders, "f32")
        options = {
            x: Options({at: self._cycles(x, at) for at in ladder}, {}) for x, ladder in ladders.items() if ladder[1:]
        }
        self._measure(options, {product: ladders[product][-1] for product in options})
        aim, shortfall = (_AIM * budget) ** 2, 1.0
        for _ in range(_MAX_CHECKS if options else 0):
            chosen = fastest_within(options, aim * shortfall)
            errors, estimates = self._check(plain | chosen), {x: options[x].error_at(at) for x, at in chosen.items()}
            estimate = np.sum(list(estimates.values()), 0)
            if (errors <= budget**2).all():
                for product, each in estimates.items():
                    ERROR_SHARE.put(product, float(each.sum() / (estimate.sum() or 1)))
                return plain | chosen, errors
            # What was only guessed is measured first, since it may be all that was wrong.
            self._measure(options, {x: at for x, at in chosen.items() if at != "f32" and at not in options[x].measured})
            estimate, worst = np.sum([options[x].error_at(at) for x, at in chosen.items()], 0), errors.argmax()
            shortfall = max(min(shortfall, estimate[worst] / errors[worst]), shortfall / 16) * _AIM**2
        return plain, np.zeros(len(self._expected[0]))

    def _measure(self, options: Mapping[tk.Product, Options], wanted: Mapping[tk.Product, Precision]) -> None:
        if not wanted:
            return
        self._tell("compiling each layer in two formats")
        model = self._build(trials.one_at_a_time(self._module, {x: self._choice(x, at) for x, at in wanted.items()}))
        work = sum(products_taken(product, self._sizes) for product in options) * (len(options) + 1)
        count = min(max(int(_SEARCH_WORK / (work or 1)), 1), _MOST_TRIED, len(self._samples))
        tried = self._samples[:: len(self._samples) // count][:count]
        expected = [sample.run_on(model, np.int64(trials.NO_PRODUCT)) for sample in tried]
        # Rounding always shows in floats. Where it does not, the samples do not reach the product.
        must_show = any(tensor_type(x).dtype.is_float for x in entry_function(self._module).body.terminator.operands)
        for at, (product, precision) in zip(
            self._counted("measuring layer", list(wanted)), wanted.items(), strict=True
        ):
            results = (sample.run_on(model, np.int64(at)) for sample in tried)
            errors = squared_errors(zip(results, expected, strict=True))
            options[product].measured[precision] = errors if errors.any() or not must_show else errors + np.inf
