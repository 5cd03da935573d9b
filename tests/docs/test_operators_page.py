from docs.generate_operators import LIST, PAGE, render, render_list


def test_the_page_of_operators_is_current():
    assert PAGE.read_text(encoding="utf-8") == render(), "run: python -m docs.generate_operators"
    assert LIST.read_text(encoding="utf-8") == render_list(), "run: python -m docs.generate_operators"
