import json
import subprocess
from pathlib import Path

from tests.support.programs import require

from tensorkiln_workers.settings import Settings


def test_the_compose_file_describes_a_distributed_deployment():
    command = [require("docker-compose"), "--file", Path(__file__).parents[2] / "docker/compose.yaml", "config"]
    secrets = {"POSTGRES_PASSWORD": "one", "S3_SECRET": "two"}
    services = json.loads(subprocess.check_output([*command, "--format=json"], env=secrets))["services"]
    assert {name for name, service in services.items() if "healthcheck" in service} == {
        *("api", "worker", "postgres", "redis", "s3")
    }
    variables = services["worker"]["environment"].items()
    given = {name.removeprefix("TENSORKILN_").lower(): text for name, text in variables if "TENSORKILN_" in name}
    assert Settings(**given).is_distributed
