"""Runs a part of ONNX's conformance suite, with one line for each failure: python -m tests.conformance --op Resize"""

import argparse
import re
import sys
from collections import Counter
from fnmatch import fnmatchcase

from tests.conformance.suite import conformance_cases, expected_failures, operators_by_case

from tensorkiln import own_process
from tensorkiln.diagnostics.rendering import render_text
from tensorkiln.flags.parsing import parse_flags
from tensorkiln.testing.running import run_cases


def main():
    own_process.claim()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="parts of case names, or shell patterns")
    parser.add_argument("--op", action="append", default=[], help="cases that use these operators: Conv,MaxPool")
    parser.add_argument("--no-expanded", action="store_true", help="leave out the cases of function bodies")
    parser.add_argument("--blame", action="store_true", help="find the first wrong node and pass of a mismatch")
    parser.add_argument("--flags", default="", help="compiler flags, as --flags='-O0'")
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument("-j", "--jobs", type=int, default=1)
    parser.add_argument("-v", "--verbose", action="store_true", help="whole diagnostics, and each case's folder")
    options = parser.parse_args()
    cases = _select(conformance_cases(), options)
    verdicts = Counter()
    for case, (result,) in run_cases(
        cases,
        parse_flags(options.flags).flags,
        jobs=options.jobs,
        timeout=options.timeout,
        expected_failures=expected_failures(),
        blame=options.blame,
    ):
        verdicts[result.verdict] += 1
        if not result.verdict.is_good:
            print(f"{case.name} [{result.fingerprint or result.verdict}] {result.summary[:200]}", flush=True)
            if options.verbose:
                print(f"{case.folder}\n{render_text(result.diagnostics)}\n")
    print(f"{len(cases)} cases:", ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return 0 if cases and all(verdict.is_good for verdict in verdicts) else 1


def _select(cases, options):
    wanted, used = set(re.findall(r"\w+", ",".join(options.op))), operators_by_case()
    return [
        case
        for case in cases
        if (not options.patterns or any(fnmatchcase(case.name, f"*{pattern}*") for pattern in options.patterns))
        and (not wanted or wanted.intersection(used[case.name]))
        and not (options.no_expanded and "_expanded" in case.name)
    ]


sys.exit(main())
