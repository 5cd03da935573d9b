from tests.surface.listing import RECORD, list_surface


def test_the_public_surface_is_the_promised_one():
    """After an addition, run `python -m tests.surface`. Whatever would leave the record breaks a user's program."""
    assert list_surface() == RECORD.read_text().splitlines()
