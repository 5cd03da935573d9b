from collections import Counter

from tests.random_graphs.reach import missed
from tests.random_graphs.trial import run_trials, runnable_cpus

# The first seed whose depthwise convolution is large enough for two threads at every vector width.
_LARGE_DEPTHWISE = 113


def test_a_slice_of_random_graphs_matches_the_oracles_and_reaches_every_kernel():
    trials = list(run_trials([*range(90), _LARGE_DEPTHWISE], runnable_cpus()))
    assert [f"seed {trial.seed} on {trial.cpu} {fault}" for trial in trials for fault in trial.faults] == []
    assert missed(sum((trial.reached for trial in trials), Counter())) == []
