import gc
import os

from tests.support import old_sqlite

# Tests call ONNX Runtime in their own process. It would report on each model to its maker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Many images set this. Users' processes have buffers, and faults that come of them.
os.environ.pop("PYTHONUNBUFFERED", None)
old_sqlite.load()


def pytest_collection_finish():
    """Compiling makes many objects, and the collector would keep looking through every imported library."""
    gc.freeze()
    gc.set_threshold(50_000)
