"""Exports small networks, passes them through ONNX Runtime's tools, and fails unless we match all that it runs."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.exports.cases import Case, all_cases
from benchmarks.exports.checking import Result, Verdict, check
from tensorkiln.driver.children import Death, map_in_children
from tensorkiln.driver.warming import warm_up
from tensorkiln.flags import Flags

_TIMEOUT_SECONDS = 900


def _prepare_quietly(case: Case) -> None:
    """In a worker. The tools print pages of warnings and graphs, from C++ too."""
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
        os.dup2(nowhere.fileno(), sys.stderr.fileno())
    case.prepare()


def _prepare(cases: Sequence[Case], jobs: int) -> None:
    """The variants come second, so that no two workers write one export."""
    exports = list(dict.fromkeys(case.plain for case in cases))
    for stage in (exports, cases):
        missing = [case for case in stage if not case.is_prepared]
        for case, death in map_in_children(_prepare_quietly, missing, jobs=jobs, timeout=lambda _: _TIMEOUT_SECONDS):
            if death:
                sys.exit(f"could not write {case.name}: {death.message}")
            print(f"prepared {case.name}", file=sys.stderr)


def _check(cases: Sequence[Case], jobs: int) -> dict[Case, Result]:
    warm_up(Flags())
    results = {}
    for case, ending in map_in_children(check, cases, jobs=jobs, timeout=lambda _: _TIMEOUT_SECONDS):
        result = results[case] = Result(Verdict.FAILED, ending.message) if isinstance(ending, Death) else ending
        print(f"{case.name:<42} {result.verdict:<8} {' '.join(result.detail.split())[:400]}".rstrip(), flush=True)
        if result.verdict is Verdict.FAILED:
            case.failure.write_text(result.detail)
        else:
            case.failure.unlink(missing_ok=True)
    return results


def _summarise(results: Mapping[Case, Result]) -> None:
    counts = Counter((row, result.verdict) for case, result in results.items() for row in (case.variant, "all"))
    print("\n| variant |", " | ".join(Verdict), "|\n|" + " --- |" * (len(Verdict) + 1))
    for row in [*dict.fromkeys(case.variant for case in results), "all"]:
        print(f"| {row} |", " | ".join(str(counts[row, verdict]) for verdict in Verdict), "|")
    matches = {case: result for case, result in results.items() if result.verdict.is_match}
    partly = sum(bool(result.detail) for result in matches.values())
    print(f"\nThe matches cover {len({case.network for case in matches})} architectures.")
    print(f"ONNX Runtime runs {partly} of the matches at only some of the sizes.")
    for case in (case for case, result in results.items() if result.verdict is Verdict.FAILED):
        print(f"FAILED {case.model}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exports", description=__doc__)
    parser.add_argument(
        "-k", type=re.compile, default="", metavar="REGEX", help="selects by names such as t5/dynamo/f16"
    )
    parser.add_argument("--failed", action="store_true", help="only those that failed when they last ran")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--cache", type=Path, default=Path("build/exports"), help="delete it to export again")
    options = parser.parse_args()
    cases = [case for case in all_cases(options.cache) if options.k.search(case.name)]
    cases = [case for case in cases if case.failure.exists() or not options.failed]
    if not cases:
        parser.error("no case is selected")
    _prepare(cases, options.jobs)
    results = _check(cases, options.jobs)
    _summarise({case: results[case] for case in cases})
    verdicts = {result.verdict for result in results.values()}
    sys.exit(Verdict.FAILED in verdicts or not any(verdict.is_match for verdict in verdicts))


if __name__ == "__main__":
    main()
