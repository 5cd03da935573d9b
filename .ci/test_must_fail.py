"""No case of ../shared/cases/must-fail passes, by any route, as a folder or as an archive."""

from pathlib import Path

import pytest
from tests.support.command_line import tensorkiln  # noqa: F401
from tests.support.layouts import archives_of
from tests.support.routes import ROUTES, Routes
from tests.support.services import serving

CASES = sorted((Path(__file__).resolve().parents[2] / "shared/cases/must-fail").iterdir())
assert CASES


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("service")) as server:
        yield server


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_it_is_a_mismatch_by_every_route(case, server, tensorkiln, tmp_path):  # noqa: F811
    routes = Routes(tensorkiln, tmp_path, server)
    forms = [case, *archives_of(case, tmp_path)] if case.is_dir() else [case]
    judged = {(route, form.name): routes.judge(route, form) for route in ROUTES for form in forms}
    assert {way: each for way, each in judged.items() if each.word != "mismatch"} == {}
