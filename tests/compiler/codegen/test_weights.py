import io

import numpy as np
import pytest

from tensorkiln.codegen.weights import HUGE_PAGE, Blob
from tensorkiln.ir.attributes import Elements


class RecordingFile(io.BytesIO):
    def __init__(self):
        super().__init__()
        self.ends = []

    def write(self, data):
        super().write(data)
        self.ends.append(self.tell())


@pytest.mark.parametrize("start", [0, 100, HUGE_PAGE - 1, HUGE_PAGE + 4096])
def test_each_tensor_is_at_its_offset_and_writes_end_on_huge_pages(start):
    random, blob, file = np.random.default_rng(0), Blob(), RecordingFile()
    arrays = [random.integers(1, 256, size, np.uint8) for size in (3, 0, 5 << 20, 64, *[300_001] * 9, 1)]
    offsets = [blob.place(Elements.of(array)) for array in arrays]
    file.write(bytes(start))
    blob.write(file)
    written = np.frombuffer(file.getvalue(), np.uint8)[start:]
    assert written.size == blob.size and np.count_nonzero(written) == sum(array.size for array in arrays)
    for array, offset in zip(arrays, offsets, strict=True):
        np.testing.assert_array_equal(written[offset : offset + array.size], array)
    assert {end % HUGE_PAGE for end in file.ends[1:-1]} == {0}
