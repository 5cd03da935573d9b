import numpy as np
import pytest
from tests.support.models import text_model

import tensorkiln
from tensorkiln.targets.platforms import find_platform
from tensorkiln.triage.validation import emulation
from tensorkiln.triage.validation.emulators import CannotRunError, Emulator


def negation_under_an_emulator_that_fails(times, folder, monkeypatch):
    script = f'echo >> "$0"; [ "$(wc -l < "$0")" -gt {times} ] && exec "$@"'
    emulator = Emulator("a shell", ["sh", "-c", script, str(folder / "starts")])
    monkeypatch.setattr(emulation, "find_emulator", lambda _: emulator)
    tensorkiln.compile(text_model("(float[2] x) => (y) { y = Neg(x) }"), folder / "model.so")
    return emulation.EmulatedModel(folder / "model.so", find_platform(None))


def test_an_emulator_that_ends_before_its_program_starts_is_started_again(tmp_path, monkeypatch):
    model = negation_under_an_emulator_that_fails(2, tmp_path, monkeypatch)
    np.testing.assert_array_equal(model.run([np.float32([1, -2])]), [[-1, 2]])


def test_one_that_never_starts_it_is_named(tmp_path, monkeypatch):
    model = negation_under_an_emulator_that_fails(99, tmp_path, monkeypatch)
    with pytest.raises(CannotRunError, match="sh ended with status 1"):
        model.run([np.float32([1, -2])])
