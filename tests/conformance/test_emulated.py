from tests.conformance.emulated import failures_on_aarch64, varied_cases
from tests.support.programs import require


def test_varied_node_cases_match_on_aarch64():
    require("qemu-aarch64")
    cases = varied_cases(20)
    assert len({case.name for case in cases}) == 20
    assert failures_on_aarch64(cases) == []
