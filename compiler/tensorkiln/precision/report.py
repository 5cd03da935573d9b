"""What a library's signature says of its precision."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from tensorkiln.flags import Flags, Precision
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.typed import Attribute
from tensorkiln.precision.choice import products_taken
from tensorkiln.primitives import tk
from tensorkiln.primitives.graph import tensor_type

# On a product, its part of the outputs' squared error.
ERROR_SHARE = Attribute[float | None]("tk.error_share", None)
KEY = "precision"


def _add(module: Operation, **facts: Any) -> None:
    signature = json.loads(tk.SIGNATURE.of(module) or "{}")
    tk.SIGNATURE.put(module, json.dumps(signature | {KEY: signature.get(KEY, {}) | facts}))


def note_measurement(module: Operation, errors: Sequence[float], tuned_on: int, checked_on: int) -> None:
    """With no samples set aside, the errors are those of the samples that it was tuned on."""
    ports = json.loads(tk.SIGNATURE.of(module))["outputs"]
    outputs = [
        {"name": port["name"], "error": error if math.isfinite(error) else None}
        for port, error in zip(ports, errors, strict=True)
    ]
    _add(module, outputs=outputs, tuned_on=tuned_on, checked_on=checked_on)


def note_layers(module: Operation, flags: Flags, chosen: Mapping[tk.Product, Precision]) -> None:
    """A product that stands for equal layers is listed once, with their number."""
    counts = {x: each.count for each in module.walk() if isinstance(each, tk.Layers) for x in each.walk()}
    products = (each for each in module.walk() if isinstance(each, tk.Product) and _is_a_layer(each))
    work = {product: products_taken(product, {}) * counts.get(product, 1) for product in products}
    layers = [
        {
            "node": product.location.node or product.location.describe_node(),
            "operator": product.location.op,
            "count": counts.get(product, 1),
            "format": chosen.get(product, _as_held(product)),
            "work_share": round(taken / (sum(work.values()) or 1), 6),
            "error_share": ERROR_SHARE.of(product),
        }
        for product, taken in work.items()
    ]
    _add(module, narrowest=flags.narrowest, max_error=flags.max_error, layers=layers)


def _is_a_layer(product: tk.Product) -> bool:
    """What has been packed in floats by now is a tile of a session's attention."""
    return not isinstance(product, tk.Contract) or tensor_type(product.result).dtype.is_integer


def _as_held(product: tk.Product) -> Precision:
    if isinstance(product, tk.BlockProduct):
        return "int8" if product.bits > 4 else "int4"
    return "int8" if isinstance(product, (tk.Contract, tk.Conv)) and product.format else "f32"
