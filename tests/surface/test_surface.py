from tests.surface.listing import RECORD, list_surface


def test_the_public_surface_is_the_promised_one():
    """After a change, run `python -m tests.surface`. A released name that leaves needs a step in CHANGELOG.md."""
    assert list_surface() == RECORD.read_text().splitlines()
