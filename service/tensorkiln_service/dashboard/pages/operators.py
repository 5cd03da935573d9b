"""What the compiler supports, and what its users miss most."""

from functools import cache
from itertools import groupby

from fastapi import APIRouter, Response

from tensorkiln_service.access import Reader
from tensorkiln_service.dashboard.rendering import Showing
from tensorkiln_service.parameters import Deployed, PlainText
from tensorkiln_workers.groups.queries import rank_missing_operators

router = APIRouter()

_SHOWN_MISSING = 100


@router.get("/operators")
def show_operators(page: Showing, project: Reader, deployment: Deployed, q: PlainText = "") -> Response:
    wanted = q.strip().casefold()
    supported = [key for key in _supported() if wanted in ".".join(key).casefold()]
    missing = [each for each in rank_missing_operators(deployment.database, project) if wanted in each.name.casefold()]
    domains = {domain: [name for _, name in keys] for domain, keys in groupby(supported, lambda key: key[0])}
    return page.show("operators.html", domains=domains, missing=missing[:_SHOWN_MISSING])


@cache
def _supported() -> list[tuple[str, str]]:
    """Each domain and name. An operator that ONNX defines as a function is compiled from that."""
    # Imported on first use: they take a second and much memory, and no other page needs them.
    from onnx.defs import get_all_schemas

    from tensorkiln.operators.registry import OPERATORS

    functions = (each for each in get_all_schemas() if each.has_function or each.has_context_dependent_function)
    known = {*OPERATORS, ("", "Constant"), *((schema.domain, schema.name) for schema in functions)}
    return sorted(((domain or "ai.onnx", name) for domain, name in known), key=lambda key: (key[0], key[1].lower()))
