import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

from concept_select import metrics


@pytest.mark.parametrize("seed", range(20))
def test_measures_equal_scikit_learns(seed):
    generator = np.random.default_rng(seed)
    truth, said = (generator.choice(list("abcde"[: generator.integers(2, 6)]), 25).tolist() for _ in range(2))
    expected = {"accuracy": accuracy_score(truth, said), "macro_f1": f1_score(truth, said, average="macro")}
    assert metrics.levels(truth, said, fixed=True) == pytest.approx(expected)
    labels, scores = np.arange(30) % 2, generator.normal(size=(30, 2))
    assert metrics.separation(scores, labels) == pytest.approx(roc_auc_score(labels, scores[:, 1] - scores[:, 0]))


@pytest.mark.parametrize("seeds", [1, 3])
def test_the_interval_covers_the_truth_about_95_times_in_100(seeds):
    """The rival's sets differ widely, and with several seeds the same rows recur."""
    generator, covered = np.random.default_rng(0), []
    rows = list(range(100)) * seeds
    sets = [at // 100 * 20 + at % 20 for at in range(len(rows))]
    for _ in range(120):
        ours = np.tile(generator.random(100) < 0.7, seeds)
        theirs = generator.random(len(rows)) < generator.uniform(0.2, 0.9, 20 * seeds)[sets]
        said = (["" if right else None for right in each] for each in (ours, theirs))
        _, low, high = metrics.paired_gain([""] * len(rows), *said, rows, sets, fixed=False)["accuracy"]
        covered.append(low < 0.15 < high)
    assert 0.9 <= np.mean(covered) < 1
