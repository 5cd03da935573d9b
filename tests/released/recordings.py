"""What the recorder of a release and the tests of its recording share."""

from pathlib import Path

from tests.support.services import WAIT, adder

FOLDER = Path(__file__).parent
# Any x86-64 machine can run what is recorded.
TARGET = {"default_triple": "x86_64-linux-gnu", "default_cpu": "x86-64"}
LIBRARY_MODEL = """(float[N, 2] x, int64[M] rows) => (y) <float[2, 3] w = {1, 2, 3, 4, 5, 6}> {
    h = MatMul(x, w)
    y = Gather(h, rows)
}"""
FOREIGN_TEXT = "(float[8, 9] x) => (y) { a = Neg(x) b = odd.Twiddle(a) y = Abs(b) }"


def submit_once(api):
    """Always the same job, for as long as it is stored."""
    return api.submit(adder(1), headers=WAIT | {"Idempotency-Key": "once"})
