import numpy as np

from traindeck.sweeps.pruning import should_prune


def make_running_best(end, evaluations=20, *, start=1.0, pace=3.0):
    return end + (start - end) * np.exp(-np.arange(1, evaluations + 1) / pace)


FINISHED = [make_running_best(0.1), make_running_best(0.2), make_running_best(0.3)]


def test_trial_far_behind_is_pruned_at_the_first_rung():
    assert [should_prune(make_running_best(0.8, done), FINISHED, []) for done in (0, 1, 19)] == [False, True, True]


def test_nothing_is_pruned_before_a_trial_has_finished():
    assert not should_prune(make_running_best(0.8, 10), [], FINISHED)


def test_nearly_finished_trial_is_not_pruned():
    assert not should_prune(make_running_best(0.8), FINISHED, [])


def test_slow_starter_continues_if_the_best_trial_started_slowly():
    slow_winner = make_running_best(-1, pace=20)
    assert should_prune(make_running_best(-1, 2, pace=19), FINISHED, [])
    assert not should_prune(make_running_best(-1, 2, pace=19), [*FINISHED, slow_winner], [])


def test_trial_that_is_never_finite_is_pruned():
    assert should_prune(np.full(2, np.inf), FINISHED, [])
