"""System programs that some tests need."""

import os
import shutil

import pytest


def require(name, path=None):
    """The program's path. Without it the test is skipped, except in CI, which installs every such program."""
    found = shutil.which(name, path=path)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs the program {name}")
    return found
