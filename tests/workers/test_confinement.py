"""Each act is tried by a free process too, to show that it is the confinement that stops it."""

import json
import socket
import subprocess
import sys

import pytest

from tensorkiln_workers.sandbox.confinement import missing_protections

pytestmark = pytest.mark.skipif(bool(missing_protections()), reason="; ".join(missing_protections()))

FORBIDDEN = {
    "read another's file": "Path('secret').read_text()",
    "list the data folder": "os.listdir('.')",
    "write outside": "Path('planted').write_text('x')",
    "change an input": "Path('inputs/model').write_text('x')",
    "link an output to a secret": "os.symlink('../secret', 'outputs/soft')",
    "hard-link a secret": "os.link('secret', 'outputs/hard')",
    "connect": "socket.create_connection(('127.0.0.1', int(sys.argv[2]))).close()",
    "signal the worker": "os.kill(os.getppid(), 0)",
    "read the worker's environment": "Path(f'/proc/{os.getppid()}/environ').read_bytes()",
    "read the worker's limits": "resource.prlimit(os.getppid(), resource.RLIMIT_CORE)",
    "leave the process group": "os.setsid()",
    "change a file's mode": "os.chmod('secret', 0o606); assert os.stat('secret').st_mode & 0o777 == 0o606",
}
ALLOWED = {
    "read an input": "Path('inputs/model').read_text()",
    "write an output": "Path('outputs/library').write_text('x')",
    "move an output": "os.mkdir('outputs/inner'); os.rename('outputs/library', 'outputs/inner/library')",
    "import": "import lzma, ssl",
}
SCRIPT = """
import json, os, resource, socket, sys
from pathlib import Path
from tensorkiln_workers.sandbox.confinement import confine
if sys.argv[1] == "True":
    confine([Path("inputs")], [Path("outputs")])
for name, act in json.load(sys.stdin).items():
    try:
        exec(act)
        print(name)
    except (OSError, AssertionError):
        pass
"""


@pytest.mark.parametrize(("is_confined", "expected"), [(True, ALLOWED), (False, ALLOWED | FORBIDDEN)])
def test_a_confined_process_can_do_its_job_and_no_more(tmp_path, is_confined, expected):
    for folder in ("inputs", "outputs"):
        (tmp_path / folder).mkdir()
    for file in ("secret", "inputs/model"):
        (tmp_path / file).write_text("content")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-P", "-c", SCRIPT, str(is_confined), str(listener.getsockname()[1])]
        done = subprocess.check_output(command, cwd=tmp_path, input=json.dumps(ALLOWED | FORBIDDEN), text=True)
    assert done.splitlines() == list(expected)
