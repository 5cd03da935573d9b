from playwright.sync_api import expect
from tests.support.showcase import chain


def test_a_jobs_page_shows_the_measure_that_judged_it(tab, server):
    for flags, shown in (("--validate", "Error ÷ spread"), ("--validate --validate-atol=1", "Cosine")):
        tab.goto(f"/jobs/{server.api.compile(chain('Tanh'), flags=flags)['id']}")
        expect(tab.get_by_role("columnheader", name=shown)).to_be_visible()
