import re
import socket

import pytest
from fastapi.routing import iter_route_contexts
from tests.support.services import Api, adder, assert_problem, run_command, serving

from tensorkiln_service.app import create_app

PUBLIC = {"/", "/healthz", "/readyz", "/docs", "/docs/assets", "/openapi.json"}
ROUTES = sorted(
    (method, route.path)
    for route in iter_route_contexts(create_app().routes)
    if route.path.startswith(("/v1/", "/metrics"))
    for method in route.methods
)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("guarded")) as server:
        yield server


@pytest.fixture(scope="module")
def users(guarded):
    return {scope: guarded.user("ours", scope) for scope in ("read", "submit", "admin")}


@pytest.fixture(scope="module")
def stranger(guarded):
    return guarded.user("theirs", "admin")


@pytest.fixture
def job(users):
    return users["submit"].compile(adder(1), flags="--print-ir-after=parse")


@pytest.fixture
def run(users, job):
    """With one failure, and so a group."""
    found = {"code": "bad", "message": "wrong", "location": {"file": "m.onnx"}}
    case = {"name": "a", "model": "m.onnx", "files": {"m.onnx": job["inputs"][0]["sha256"]}}
    case["results"] = {"": [{"outcome": "invalid", "diagnostics": [found]}]}
    return users["submit"].post("/v1/runs", json={"build": "one", "cases": [case]}).raise_for_status().json()


def url_of(path, job, run, group):
    file = job["dumps" if "dumps" in path else "artifacts"][0]
    ids = {"job_id": job["id"], "run_id": run["id"], "group_id": group["id"]}
    return path.format(**ids, name=file["name"], sha256=file["sha256"]) + "?case=a" * path.endswith("history")


def scope_needed(method, path):
    return "admin" if method == "DELETE" or path == "/metrics" else "read" if method in ("GET", "HEAD") else "submit"


def test_the_walk_knows_every_documented_route():
    documented = {(method.upper(), path) for path, item in create_app().openapi()["paths"].items() for method in item}
    assert {route for route in documented if route[1] not in PUBLIC} <= set(ROUTES)


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_no_route_answers_without_the_right_token(guarded, users, stranger, job, run, method, path):
    url = url_of(path, job, run, users["read"].get("/v1/groups").json()["items"][0])
    body = {"json": {"state": "open"}} if method == "PATCH" else {}
    for credentials in ({}, {"Authorization": "Bearer tk_guess"}, {"Authorization": "Basic b3VyczpvdXJz"}):
        response = guarded.api.request(method, url, headers=credentials)
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    if "{" in path and method != "PUT":
        assert stranger.request(method, url, **body).status_code == 404
    for scope, user in users.items():
        status = user.request(method, url, **body).status_code
        if scope == scope_needed(method, path):
            assert status in (200, 202, 204, 400, 409, 422)
            break
        assert status == 403


def test_a_project_gets_neither_anothers_jobs_nor_its_cache_hits(stranger, job):
    assert job["id"] not in [listed["id"] for listed in stranger.get("/v1/jobs").json()["items"]]
    assert not stranger.compile(adder(1), flags="--print-ir-after=parse")["cached"]


def test_a_blob_is_no_use_to_a_project_that_knows_its_hash(users, stranger):
    [model] = users["submit"].compile(adder(2))["inputs"]
    assert_problem(stranger.post("/v1/jobs", data={"stored": f"{model['sha256']}:m.onnx"}), 404)


def test_an_upload_without_a_token_is_refused_before_its_body(guarded, users):
    with socket.create_connection(("127.0.0.1", guarded.api.base_url.port), timeout=30) as connection:
        connection.sendall(b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000000\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_tokens_are_made_and_revoked_by_command_and_stored_hashed(guarded):
    made = run_command("token", "create", "bots", "--scope=read", "--note", "nightly", "--data", guarded.data)
    secret = made.stdout.strip()
    user = Api(guarded.url, secret)
    assert user.get("/v1/jobs").status_code == 200
    assert not any(secret[-32:].encode() in file.read_bytes() for file in guarded.data.glob("tensorkiln.db*"))
    listing = run_command("token", "list", "--data", guarded.data).stdout
    [token_id] = re.findall(r"^(\w+) +bots +read .* nightly$", listing, re.MULTILINE)
    assert run_command("token", "revoke", token_id, "--data", guarded.data).returncode == 0
    assert_problem(user.get("/v1/jobs"), 401, "revoked")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.example:8000"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
    ],
)
def test_without_tokens_foreign_hosts_and_origins_are_refused(api, headers, status):
    assert api.get("/v1/jobs", headers=headers).status_code == status


def test_without_tokens_the_service_binds_loopback_only(tmp_path):
    ended = run_command("serve", "--host", "0.0.0.0", "--port", "0", "--data", tmp_path)
    assert ended.returncode == 2
    assert "tensorkiln token create" in ended.stderr
