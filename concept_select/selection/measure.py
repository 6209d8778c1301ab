"""What makes one set better than another."""

import warnings
from typing import Any

lazy import numpy as np
lazy from sklearn.base import BaseEstimator, ClassifierMixin
lazy from sklearn.metrics import get_scorer

from concept_select.answers import is_right
from concept_select.errors import InputError, first_line
from concept_select.selection.selection import Measure
from concept_select.task import Row, Task
lazy from concept_select import metrics

SOFTNESS = 0.4  # of the scores' spread: a near miss says more about a set than a wide one
_VARIETY = 1 / 3  # of the rows outside the commonest label: fewer such predictions than this lose value


def values(
    measure: Measure | None, task: Task, truth: np.ndarray, scores: np.ndarray, temperature: float
) -> np.ndarray:
    """One value for each set, from scores [sets, rows, choices].

    By default the mean of accuracy and macro-F1, with predictions softened by the temperature. It falls to
    zero as a set comes to give one answer always, which on skewed rows would otherwise score well.
    Rows with their own options have accuracy alone, and free text has its likelihood.
    """
    if task.kind == "text":
        return scores[..., 0].mean(-1)
    if measure is not None:
        return np.array([_custom(measure, task, truth, each) for each in scores])
    shares = metrics.softmax(scores / max(temperature, 1e-6))
    accuracy, macro_f1 = metrics.measures(truth, shares)
    if not task.labels:
        return accuracy
    said, true = 1 - shares.mean(-2).max(-1), 1 - np.bincount(truth).max() / len(truth)
    return (accuracy + macro_f1) / 2 * (np.minimum(1, said / (_VARIETY * true)) if true else 1)


def as_scores(task: Task, row: Row, said: str | None, sure: float) -> list[float]:
    """A generated answer as scores. One that is no valid answer goes to a wrong choice, so that it counts as wrong."""
    if task.kind == "text":
        return [float(is_right(task, row, said))]
    names = task.choices(row)
    said = said if said is not None else names[names.index(row.label) - 1]
    return [sure * (name == said) for name in names]


def require(measure: Measure | None, task: Task) -> None:
    if measure is None:
        return
    if not task.labels:
        raise InputError(f"A measure needs fixed labels, and {task.name} has none. Drop --measure.")
    if isinstance(measure, str):
        _custom(measure, task, np.arange(len(task.labels)), np.eye(len(task.labels)))


def _custom(measure: Measure, task: Task, truth: np.ndarray, scores: np.ndarray) -> float:
    if not isinstance(measure, str):
        return float(measure([task.labels[at] for at in truth], [task.labels[at] for at in scores.argmax(-1)]))

    class Fixed(ClassifierMixin, BaseEstimator):
        classes_ = np.arange(len(task.labels))

        def predict(self, given: Any) -> Any:
            return given.argmax(-1)

        def predict_proba(self, given: Any) -> Any:
            return metrics.softmax(given)

    # Scorers of probabilities need every label, so one that these rows lack gets a row of no weight.
    absent = np.setdiff1d(Fixed.classes_, truth)
    weights = {"sample_weight": np.r_[np.ones(len(truth)), np.full(len(absent), 1e-9)]} if len(absent) else {}
    try:
        with warnings.catch_warnings(action="ignore"):
            return float(
                get_scorer(measure)(
                    Fixed(), np.r_[scores, np.eye(len(task.labels))[absent]], np.r_[truth, absent], **weights
                )
            )
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(
            f"Cannot use the measure {measure!r} ({first_line(error)[:120]}). "
            "Try accuracy, f1_macro or balanced_accuracy."
        ) from error
