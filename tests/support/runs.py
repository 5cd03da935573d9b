"""Runs on a `Queue`, with made-up results in place of a compiler's."""

from dataclasses import dataclass

from tests.support.queues import Queue

from tensorkiln.diagnostics import Diagnostic, Location, Outcome
from tensorkiln.triage.profiling.latency import Latency
from tensorkiln.triage.results.measurements import Measurement, ValidationSummary
from tensorkiln_workers.build import compiler_build
from tensorkiln_workers.groups.queries import GroupFilter, list_groups
from tensorkiln_workers.jobs import leases
from tensorkiln_workers.jobs.ending import Ending
from tensorkiln_workers.records import Result
from tensorkiln_workers.runs.admission import submit_run
from tensorkiln_workers.runs.queries import find_run, list_results
from tensorkiln_workers.runs.suites import RunRequest, SuiteCase


def passed(size=40_000, seconds=0.01, cpu="Zen 3"):
    latency = Latency(seconds, seconds * 0.95, seconds * 0.05, 20, cpu)
    validation = ValidationSummary(status="matched", against="data", outputs=(), latency=latency, blame=None)
    return Measurement(outcome="ok", library_bytes=size, compile_seconds=0.5, validation=validation)


def failed(*operators, outcome=Outcome.MISMATCH, code="wrong-output-value"):
    found = [
        Diagnostic(code, f"{op} is wrong", Location("model.onnx", node="n", op=op), "validate") for op in operators
    ]
    return Measurement(outcome=outcome, diagnostics=found)


def lacking(*operators):
    return failed(*operators, outcome=Outcome.UNSUPPORTED, code="unsupported-operator")


@dataclass
class Bot:
    queue: Queue
    project: str = "default"

    @property
    def database(self):
        return self.queue.deployment.database

    def case(self, name, model=None, **more):
        files = {"model.onnx": self.queue.store(model or name.encode(), self.project).sha256}
        return SuiteCase(name=name, model="model.onnx", files=files, **more)

    def start(self, *names, key=None, **options):
        cases = [self.case(name) if isinstance(name, str) else name for name in names]
        return submit_run(self.queue.deployment, self.project, RunRequest(cases=cases, **options), key)

    def report(self, results, build="one", models=None, **options):
        """`results` are by the cases' names, and so are `models`, which are their content."""
        cases = [self.case(name, (models or {}).get(name), results={"": [it]}) for name, it in results.items()]
        return self.start(*cases, build=build, **options)

    def work(self, *measurements, build=None):
        """Ends the next jobs so."""
        for measurement in measurements:
            ending = Ending.of(Result.measured([measurement]), build or compiler_build())
            assert leases.commit(self.queue.deployment, self.queue.claim(), ending)

    def refresh(self, run):
        return find_run(self.database, self.project, run.id)

    def results(self, run):
        return {result.title: result for result in list_results(self.database, run).results}

    def groups(self, **wanted):
        found = list_groups(self.database, self.project, GroupFilter(**wanted), "count", 0, 100).groups
        return {group.fingerprint: group for group in found}

    def states(self):
        return {fingerprint: group.state for fingerprint, group in self.groups().items()}
