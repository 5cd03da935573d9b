import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import junitparser
import pytest
import yaml
from tests.support.cases import X, write_case
from tests.support.command_line import tensorkiln  # noqa: F401
from tests.support.services import COMMAND, WAIT, assert_problem, serving, slow_model, user_environment
from tests.support.stores import free_port, wait_until
from tests.support.webhooks import SECRET, receiving

EXAMPLES = Path(__file__).parents[2] / "examples/ci"
SPLITS = """func.func @fine(%x: i32) -> i32 { return %x : i32 }
// -----
func.func @broken() -> i32 { return %missing : i32 }
"""
KNOWN = '[expected_failure]\nfingerprint = "mismatch:Neg"\nreason = "known"\n'


@pytest.fixture(scope="module")
def hook():
    with receiving() as hook:
        yield hook


@pytest.fixture(scope="module")
def server(tmp_path_factory, hook):
    settings = {"webhooks": json.dumps({hook.url: SECRET}), "concurrency": 1, "lease_seconds": 2}
    with serving(tmp_path_factory.mktemp("runs"), **settings) as server:
        yield server


def last_run(api):
    return api.get("/v1/runs").json()["items"][0]


def start_archive(api, folder, headers=None, **options):
    archive = Path(shutil.make_archive(folder, "gztar", folder)).read_bytes()
    sha256 = hashlib.sha256(archive).hexdigest()
    api.put(f"/v1/blobs/{sha256}", content=archive).raise_for_status()
    return api.post("/v1/runs", json={"archive": sha256, **options}, headers=headers)


def test_a_service_gives_the_results_of_a_local_test_and_is_sent_each_file_once(server, tensorkiln, tmp_path):  # noqa: F811
    write_case(tmp_path / "cases/good", settings='flags = "-O1"')
    write_case(tmp_path / "cases/wrong", outputs=[X])
    write_case(tmp_path / "cases/known", outputs=[X + 1], settings=KNOWN)
    write_case(tmp_path / "cases/bad settings", settings="flags = 3")
    (write_case(tmp_path / "cases/garbage") / "model.onnx").write_bytes(b"\xff" * 9)
    (tmp_path / "cases/splits.mlir").write_text(SPLITS)

    def results(*options):
        assert tensorkiln("test", "cases", "--json", "results.json", *options).status == 1
        items = json.loads((tmp_path / "results.json").read_text())["items"]
        return {item["name"]: (item["verdict"], item["fingerprint"], item["summary"], item["build"]) for item in items}

    here = results()
    assert [here[name][0] for name in ("good", "known", "splits.mlir#2")] == ["passed", "failed-as-expected", "failed"]
    assert results("--server", server.url) == here
    blobs = {path: path.stat().st_mtime_ns for path in (server.data / "blobs").rglob("*")}
    uploads = len([record for record in server.records() if record.get("path") == "/v1/blobs"])
    assert results("--server", server.url) == here
    assert len([record for record in server.records() if record.get("path") == "/v1/blobs"]) == uploads == 1
    assert blobs == {path: path.stat().st_mtime_ns for path in (server.data / "blobs").rglob("*")}
    assert last_run(server.api)["counts"]["cached"] == len(here) == 7


def test_an_archive_is_a_run_too_with_reports_and_a_webhook_that_is_retried(server, hook, tmp_path):
    name = "a|b `c` <img> @team"
    write_case(tmp_path / "cases" / name, outputs=[X])
    hook.statuses += [307]
    run = start_archive(server.api, tmp_path / "cases", WAIT, suite="archived", webhooks=[hook.url]).json()

    def report(format):
        return server.api.get(f"/v1/runs/{run['id']}/results?format={format}")

    ((case,),) = junitparser.JUnitXml.fromstring(report("junit").content)
    assert (case.name, case.classname, case.result[0].type) == (name, "archived", "mismatch:Neg:value")
    (finding,) = report("sarif").json()["runs"][0]["results"]
    assert finding["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].endswith("%40team/model.onnx")
    assert "| `` a\\|b `c` <img> @team `` | failed | `mismatch:Neg:value` |" in report("markdown").text

    first, second = hook.events(2)
    assert first == second
    assert (first[1]["type"], first[1]["data"]) == ("run.done", run | {"project": "default"})
    deliveries = f"/v1/runs/{run['id']}/webhooks"
    wait_until(lambda: server.api.get(deliveries).json()["items"][0]["state"] == "delivered", 30)
    assert_problem(start_archive(server.api, tmp_path / "cases", webhooks=[hook.url + "2"]), 400, "not listed")


def test_a_webhook_counts_unchecked_and_compiled_cases_apart(server, hook, tmp_path):
    write_case(tmp_path / "cases/checked")
    write_case(tmp_path / "cases/bare", inputs=())
    write_case(tmp_path / "cases/foreign", settings='flags = "--target-triple=aarch64-apple-darwin"')
    run = start_archive(server.api, tmp_path / "cases", WAIT, suite="counted", webhooks=[hook.url]).json()

    def told():
        return [event["data"] for _, event in hook.events(1) if event["data"]["id"] == run["id"]]

    wait_until(told, 30)
    assert [told()[0]["counts"][verdict] for verdict in ("passed", "compiled-only", "unchecked")] == [1, 1, 1]
    assert told()[0]["verdict"] == "failed"


def test_the_client_carries_on_through_a_restart_and_a_slow_case_fails_alone(server, tmp_path):
    write_case(tmp_path / "cases/quick", outputs=[-X], settings='flags = "-O2"')
    slow = write_case(tmp_path / "cases/slow", inputs=(), settings="timeout = 1")
    (slow / "model.onnx").write_bytes(slow_model())
    words = [*COMMAND, "test", tmp_path / "cases", "--server", server.url, "--suite=restarted"]
    with subprocess.Popen(words, env=user_environment(), stdout=subprocess.PIPE, text=True) as client:
        wait_until(lambda: server.api.get("/v1/runs?suite=restarted").json()["items"])
        server.kill()
        server.start()
        output, _ = client.communicate(timeout=120)
    assert client.returncode == 1
    assert "FAILED slow  [limit:time-limit]" in output
    assert [run["counts"]["passed"] for run in server.api.get("/v1/runs?suite=restarted").json()["items"]] == [1]


def test_the_ci_examples_run_as_written(server, tmp_path):
    write_case(tmp_path / "models/negate")
    github = yaml.safe_load((EXAMPLES / "github-actions.yml").read_text())["jobs"]["test"]["steps"]
    gitlab = yaml.safe_load((EXAMPLES / "gitlab-ci.yml").read_text())["models"]
    environment = user_environment(TENSORKILN_SERVER=server.url, PATH=f"{Path(sys.executable).parent}:/usr/bin:/bin")
    environment |= {"GITHUB_REF_NAME": "main", "GITHUB_SHA": "a", "GITHUB_STEP_SUMMARY": "summary"}
    environment |= {"CI_COMMIT_BRANCH": "", "CI_MERGE_REQUEST_IID": "7", "CI_COMMIT_SHA": "b"}
    for script in (next(step["run"] for step in github if step.get("name") == "Test"), *gitlab["script"]):
        subprocess.run(["sh", "-c", script], cwd=tmp_path, env=environment, check=True)
    assert "2 passed" in (tmp_path / "summary").read_text()
    assert all((tmp_path / path).exists() for path in [*gitlab["artifacts"]["paths"], "results/findings.sarif"])
    run = last_run(server.api)
    assert (run["branch"], run["commit"], run["counts"]["unchanged"]) == ("7/merge", "b", 2)


def test_with_no_verdict_a_bisection_skips_the_commit(tensorkiln, tmp_path):  # noqa: F811
    write_case(tmp_path / "case")
    away = ["case", "--report-to", f"127.0.0.1:{free_port()}"]
    assert [tensorkiln("test", *words).status for words in (["absent"], away)] == [2, 4]
    assert [tensorkiln("test", "--bisect", *words).status for words in (["absent"], away)] == [125, 125]


def test_a_link_out_of_the_suite_is_not_sent_and_fails_its_case(server, tensorkiln, tmp_path):  # noqa: F811
    for name, target in (("inside", "cases/own"), ("outside", "private")):
        write_case(tmp_path / target, outputs=[X * len(name)])
        (write_case(tmp_path / "cases" / name, inputs=()) / "test_data_set_0").symlink_to(
            tmp_path / target / "test_data_set_0"
        )
    ended = tensorkiln("test", "cases", "-k", "side", "--server", server.url)
    assert "FAILED inside  [mismatch:Neg:value]" in ended.output
    assert "FAILED outside  [invalid:bad-case]" in ended.output
    assert "links to a file outside" in ended.errors
    private = hashlib.sha256((tmp_path / "private/test_data_set_0/output_0.pb").read_bytes()).hexdigest()
    assert server.api.get(f"/v1/blobs/{private}").status_code == 404
