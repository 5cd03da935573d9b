import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from tests.support.services import WAIT, adder
from tests.support.stores import wait_until

from tensorkiln_service.app import openapi_text
from tensorkiln_workers.settings import Settings

ROOT = Path(__file__).parents[2]


def test_the_committed_openapi_document_is_current():
    assert (ROOT / "openapi/openapi.json").read_text() == openapi_text(), "run `make openapi`"


def test_the_manual_names_every_setting():
    documented = set(re.findall(r"^\| `([A-Z_]+)`", (ROOT / "docs/deployment.md").read_text(), re.MULTILINE))
    assert documented == {name.upper() for name in Settings.model_fields}


def test_the_api_docs_need_no_other_host(api):
    links = re.findall(r'(?:src|href)="([^"]+)"', api.get("/docs").text)
    assert len(links) == 3
    assert all(link.startswith("/docs/") and api.get(link).is_success for link in links)


def test_the_service_describes_itself(server, api):
    assert api.get("/readyz").status_code == 200
    assert "aarch64-unknown-linux-gnu" in [target["triple"] for target in api.get("/v1/targets").json()["items"]]
    assert "Conv" in [operator["name"] for operator in api.get("/v1/operators").json()["items"]]
    [worker] = wait_until(lambda: api.get("/v1/workers").json()["items"])
    assert (worker["pid"], worker["concurrency"]) == (server.process.pid, 1)


def test_metrics_count_jobs_and_requests(api):
    def read(name, **labels):
        samples = (
            each for family in text_string_to_metric_families(api.get("/metrics").text) for each in family.samples
        )
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def counts():
        posts = read("tensorkiln_http_request_seconds_count", method="POST", route="/v1/jobs", status="200")
        return read("tensorkiln_jobs", outcome="invalid"), posts

    jobs, posts = counts()
    api.compile(b"counted")
    assert counts() == (jobs + 1, posts + 1)


def test_the_log_ties_a_request_to_its_job(server, api):
    response = api.offer(adder(200), headers=WAIT | {"X-Request-Id": "from-the-proxy"})
    job_id = response.json()["id"]
    assert response.headers["x-request-id"] == "from-the-proxy"
    assert [each["job_id"] for each in server.records("job accepted") if each["request_id"] == "from-the-proxy"] == [
        job_id
    ]
    wait_until(lambda: job_id in [record["job_id"] for record in server.records("job done")])
