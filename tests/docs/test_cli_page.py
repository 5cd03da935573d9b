from docs import generate_flags


def test_the_table_of_flags_is_up_to_date():
    assert generate_flags.PAGE.read_text() == generate_flags.render(), "run python -m docs.generate_flags"
