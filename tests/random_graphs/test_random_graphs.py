from collections import Counter

from tests.random_graphs.reach import missed
from tests.random_graphs.trial import run_trials, runnable_cpus

# Later seeds that are the first to reach some kernel's hard case, as `python -m tests.random_graphs` prints them.
_FIRST_TO_REACH = (52, 66, 87, 229)


def test_a_slice_of_random_graphs_matches_the_oracles_and_reaches_every_kernel():
    trials = list(run_trials([*range(45), *_FIRST_TO_REACH], runnable_cpus()))
    assert [f"seed {trial.seed} on {trial.cpu} {fault}" for trial in trials for fault in trial.faults] == []
    assert missed(sum((trial.reached for trial in trials), Counter())) == []
