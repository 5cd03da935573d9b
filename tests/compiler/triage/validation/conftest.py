import pytest
from tests.support.models import text_model

import tensorkiln
from tensorkiln.flags.parsing import format_flags, parse_flags
from tensorkiln.triage.validation import checking
from tensorkiln.triage.validation.subjects import Subject


@pytest.fixture
def validate(tmp_path):
    def compile_and_validate(model, flags="", **options):
        model, flags = text_model(model) if isinstance(model, str) else model, parse_flags(flags).flags
        tensorkiln.compile(model, tmp_path / "model.so", format_flags(flags))
        return checking.validate(Subject.read(model, flags), tmp_path / "model.so", **{"timed": False} | options)

    return compile_and_validate
