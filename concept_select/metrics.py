"""Accuracy and macro-F1 for many sets or resamples at once, and the interval of a paired difference."""

from collections.abc import Sequence

import numpy as np
lazy from scipy.special import stdtrit

NAMES = ("accuracy", "macro_f1")
_RESAMPLES = 1000


def measures(truth: np.ndarray, shares: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Accuracy and macro-F1, over the labels that are true or predicted, as scikit-learn has it.

    `truth` is [rows], as label indices. `shares` is [..., rows, labels]: one-hot predictions, all zero for an
    invalid one, or probabilities for a smooth estimate. `weights` is [resamples, rows], for one set of predictions.
    """
    actual = np.eye(shares.shape[-1])[truth]
    weights = np.ones(len(truth)) if weights is None else weights
    hits, predicted, true = weights @ (shares * actual), weights @ shares, weights @ actual
    present = (true > 0) | (predicted > 0.5)
    f1 = 2 * hits / np.maximum(true + predicted, 1e-12)
    return hits.sum(-1) / np.maximum(true.sum(-1), 1e-12), f1.sum(-1) / np.maximum(present.sum(-1), 1)


def one_hot(indices: np.ndarray, labels: int) -> np.ndarray:
    """-1 stands for no valid prediction."""
    return (indices[..., None] == np.arange(labels)).astype(float)


def encode(truth: Sequence[str], *predictions: Sequence[str | None]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Label names as `measures` takes them."""
    names = sorted({name for each in (truth, *predictions) for name in each if name is not None})
    index: dict[str | None, int] = {name: at for at, name in enumerate(names)} | {None: -1}
    return np.array([index[name] for name in truth]), [
        one_hot(np.array([index[name] for name in each]), len(names)) for each in predictions
    ]


def outcomes(
    truth: Sequence[str], predictions: Sequence[str | None], right: Sequence[bool], *, fixed: bool
) -> tuple[list[str], list[str | None]]:
    """Without fixed labels a row is only right or wrong, so all rows get one label."""
    return (list(truth), list(predictions)) if fixed else ([""] * len(right), ["" if each else None for each in right])


def levels(truth: Sequence[str], predictions: Sequence[str | None], *, fixed: bool) -> dict[str, float | None]:
    actual, (shares,) = encode(truth, predictions)
    accuracy, macro_f1 = measures(actual, shares)
    return {"accuracy": float(accuracy), "macro_f1": float(macro_f1) if fixed else None}


def only_label(truth: Sequence[str], predictions: Sequence[str | None]) -> str | None:
    """The label, if it is the only one ever predicted though the rows have several."""
    return predictions[0] if len(set(predictions)) == 1 < len(set(truth)) else None


def paired_gain(
    truth: Sequence[str],
    ours: Sequence[str | None],
    theirs: Sequence[str | None],
    rows: Sequence[object],
    sets: Sequence[object],
    *,
    fixed: bool,
) -> dict[str, list[float]]:
    """[difference, low, high] for each measure, with a 95% interval from resampling both sets and rows.

    `rows` and `sets` name each prediction's row and the rival's set. Each resampling includes the noise of
    single predictions, so that is taken off once (two-way clustering, Cameron, Gelbach and Miller 2011).
    """
    generator = np.random.default_rng(0)
    actual, (first, second) = encode(truth, ours, theirs)

    def variance(units: Sequence[object]) -> np.ndarray:
        index = {unit: at for at, unit in enumerate(dict.fromkeys(units))}
        counts = generator.multinomial(len(index), np.full(len(index), 1 / len(index)), _RESAMPLES)
        weights = counts[:, [index[unit] for unit in units]].astype(float)
        return np.subtract(measures(actual, first, weights), measures(actual, second, weights)).var(1)

    by_row = variance(rows)
    single = by_row if len(set(rows)) == len(rows) else variance(range(len(rows)))
    groups = len(set(sets)) if len(set(sets)) > 1 else len(rows)
    margins = stdtrit(max(groups - 1, 1), 0.975) * np.sqrt(by_row + np.maximum(variance(sets) - single, 0))
    margins = np.maximum(
        margins, min(1, 3 / len(set(rows)))
    )  # a few rows that all agree prove little (the rule of three)
    observed = np.subtract(measures(actual, first), measures(actual, second))
    return {
        name: np.clip(observed[at] + margins[at] * np.array([0, -1, 1]), -1, 1).tolist()
        for at, name in enumerate(NAMES if fixed else NAMES[:1])
    }


def softmax(scores: np.ndarray) -> np.ndarray:
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True)


def centred(scores: np.ndarray) -> np.ndarray:
    """Only the differences between a row's label scores matter."""
    return scores - scores.mean(-1, keepdims=True)


def separation(scores: np.ndarray, truth: np.ndarray) -> float:
    """How often two rows with different labels are ordered rightly by the margin between those labels (AUC)."""
    finite = np.where(np.isfinite(scores), scores, -1e9)
    margins = finite[np.arange(len(truth)), truth][:, None] - finite[:, truth]
    differ = truth[:, None] != truth
    return float(((margins + margins.T) > 0)[differ].mean()) if differ.any() else 0.5
