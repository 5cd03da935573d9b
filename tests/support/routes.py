"""Every way to have a case judged. Each gives the outcome, with the status of its validation, and what was said."""

import hashlib
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.support.services import WAIT

from tensorkiln import CompileError
from tensorkiln import compile as compile_in_python
from tensorkiln.frontends.archives import Unpacked, visible_files
from tensorkiln.frontends.sources import find_model

LOCAL_ROUTES = ("test", "compile", "test_data", "python")
SERVICE_ROUTES = ("submit", "submit_test_data", "job", "form", "run", "run_of_archive")
ROUTES = (*LOCAL_ROUTES, *SERVICE_ROUTES)


@dataclass(frozen=True)
class Judgement:
    """`word` is `matched`, or else the outcome."""

    word: str
    text: str


@dataclass
class Routes:
    """A `case` is a folder or an archive."""

    command: object
    scratch: Path
    server: object = None

    def judge(self, route, case):
        return getattr(self, route)(case)

    def test(self, case, *more):
        ended = self.command("test", case, "--no-blame", "-j1", "--json", self.scratch / "results.json", *more)
        (result,) = json.loads((self.scratch / "results.json").read_text())["items"]
        assert ended.status == (0 if result["verdict"] == "passed" else 1)
        return _of_document(result)

    def run(self, case):
        return self.test(case, "--server", self.server.url)

    def compile(self, case, *more, command="compile"):
        ended = self.command(command, case, "--validate", "-o", "/dev/null", *more)
        if ended.status == 0:
            return Judgement(re.search(r"validation: ([\w-]+)", ended.errors)[1], ended.errors)
        assert ended.status == 1, ended.errors
        word = "mismatch" if "validation: mismatch" in ended.errors else "invalid"
        return Judgement("unchecked" if "error[not-validated]" in ended.errors else word, ended.errors)

    def submit(self, case, *more):
        return self.compile(case, "--server", self.server.url, *more, command="submit")

    def test_data(self, case):
        return self.compile(self._model_alone(case), "--test-data", case)

    def submit_test_data(self, case):
        return self.submit(self._model_alone(case), "--test-data", case)

    def python(self, case):
        try:
            compile_in_python(case, self.scratch / "model.so", "--validate")
        except CompileError as error:
            return Judgement(error.outcome, str(error))
        return Judgement("matched", "")

    def job(self, case):
        files = _uploads(case)
        name = find_model(case, "").name if case.is_dir() else case.name
        data = [("data", file) for file in files.items() if file[0] != name]
        return _of_document(self.server.api.compile(files[name], name, files=data, flags="--validate"))

    def form(self, case):
        """As a browser sends a folder that is dropped on it."""
        top = f"{case.name}/" if case.is_dir() else ""
        files = [("model", (top + name, content)) for name, content in _uploads(case).items()]
        answer = self.server.api.post("/submit", files=files, data={"--validate": "true"})
        assert answer.status_code == 303, answer.text
        return _of_document(self.server.api.wait({"id": answer.headers["location"].rpartition("/")[2]}))

    def run_of_archive(self, case):
        """An archive goes inside the suite's."""
        archive = Path(shutil.make_archive(self.scratch / "suite", "tar", case.parent, case.name)).read_bytes()
        api, sha256 = self.server.api, hashlib.sha256(archive).hexdigest()
        api.put(f"/v1/blobs/{sha256}", content=archive).raise_for_status()
        run = api.post("/v1/runs", json={"archive": sha256}, headers=WAIT).raise_for_status().json()
        (result,) = api.get(f"/v1/runs/{run['id']}/results").json()["items"]
        assert run["verdict"] == ("passed" if result["verdict"] == "passed" else "failed")
        return _of_document(result)

    def _model_alone(self, case):
        """A folder with the model and any weights, which these cases keep in `.bin` files that it names."""
        unpacked = None if case.is_dir() else Unpacked(case)
        folder, alone = unpacked.folder if unpacked else case, self.scratch / "alone"
        model = find_model(folder, "").path
        shutil.rmtree(alone, ignore_errors=True)
        for path in [model, *(each for each in folder.rglob("*.bin") if each.name.encode() in model.read_bytes())]:
            (alone / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, alone / path.relative_to(folder))
        return alone


def _uploads(case):
    if case.is_file():
        return {case.name: case.read_bytes()}
    return {path.relative_to(case).as_posix(): path.read_bytes() for path in visible_files(case)}


def _of_document(document):
    status = (document["validation"] or {}).get("status", "not validated")
    text = "\n".join(found["message"] for found in document["diagnostics"])
    return Judgement(status if document["outcome"] == "ok" else document["outcome"], text)
