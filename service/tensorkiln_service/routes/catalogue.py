"""What the compiler supports."""

from fastapi import APIRouter
from pydantic import Field

from tensorkiln.targets.platforms import PLATFORMS
from tensorkiln_service.access import Reader
from tensorkiln_service.parameters import Deployed
from tensorkiln_workers.hosts import default_host
from tensorkiln_workers.records import Machine, Record

router = APIRouter(tags=["catalogue"])


class Platform(Record):
    triple: str
    baseline_cpu: str
    example_cpus: list[str] = Field(description="Any of LLVM's CPU names works.")
    features: list[str]


class Targets(Record):
    items: list[Platform]
    host: Machine = Field(description="What `host` means for a job that does not say.")


class Operator(Record):
    domain: str
    name: str
    since: int = Field(description="The oldest opset that is lowered directly.")


class Operators(Record):
    items: list[Operator]


@router.get("/v1/targets")
def list_targets(_: Reader, deployment: Deployed) -> Targets:
    platforms = [
        Platform(
            triple=platform.triple,
            baseline_cpu=platform.baseline_cpu,
            example_cpus=list(platform.example_cpus),
            features=list(platform.features),
        )
        for platform in PLATFORMS
    ]
    return Targets(items=platforms, host=default_host(deployment.settings))


@router.get("/v1/operators")
def list_operators(_: Reader) -> Operators:
    # Imported on first use: it brings in onnx and NumPy, which nothing else in the API needs.
    from tensorkiln.operators.registry import all_operators

    return Operators(
        items=[
            Operator(domain=domain, name=name, since=min(version.since for version in versions))
            for (domain, name), versions in sorted(all_operators().items())
        ]
    )
