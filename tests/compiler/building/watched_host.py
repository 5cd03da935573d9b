"""`watched_host.py FLAGS MODEL...` compiles and loads each model on a thread, and prints what changed in the process.

It looks all the while, and from before the compiler is imported.
"""

import gc
import locale
import logging
import os
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import numpy as np  # It adds warning filters of its own.


def settings():
    return {
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "switch interval": sys.getswitchinterval(),
        "recursion limit": sys.getrecursionlimit(),
        "environment": os.environ.copy(),
        "warning filters": warnings.filters.copy(),
        "NumPy's errors and printing": (np.geterr(), np.get_printoptions()),
        "signal handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "import paths": (sys.path.copy(), sys.meta_path.copy()),
        "folder": Path.cwd(),
        "locale": locale.setlocale(locale.LC_ALL),
        "logging": (logging.root.level, logging.root.handlers.copy()),
    }


def look():
    now = settings()
    changes.update(name for name in usual if now[name] != usual[name])
    present = sys.modules.copy()
    changes.update(name for name, module in present.items() if modules.setdefault(name, module) is not module)


def work(model):
    together.wait()
    import tensorkiln

    tensorkiln.compile(model, f"{model}.so", flags)
    tensorkiln.load(f"{model}.so")


flags, *models = sys.argv[1:]
usual, modules, changes = settings(), sys.modules.copy(), set()
first_modules, together = set(modules), threading.Barrier(len(models))
with ThreadPoolExecutor(len(models)) as threads:
    jobs = [threads.submit(work, model) for model in models]
    while not all(job.done() for job in jobs):
        look()
        time.sleep(0.002)
for job in jobs:
    job.result()
look()
changes |= first_modules - sys.modules.keys()
if type(sys.modules["onnx"]._mapping) is not ModuleType:
    changes.add("onnx._mapping")
if threading.stack_size() or threading.active_count() > 1:
    changes.add("threads")
sys.stdout.writelines(f"{change}\n" for change in sorted(changes))
