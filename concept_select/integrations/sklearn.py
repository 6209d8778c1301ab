"""A scikit-learn classifier: `fit` learns and picks, and `predict` reads the prompt."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

import concept_select as cs
from concept_select.fitting import Job
from concept_select.lm.loading import DEFAULT_MODEL
from concept_select.metrics import softmax
from concept_select.reading import likelihoods
from concept_select.task import K, Row


class ConceptSelectClassifier(ClassifierMixin, BaseEstimator):
    """X is a sequence of texts. `options` holds further keywords for `select`, such as `labels` or `budget`."""

    def __init__(
        self, model: Any = DEFAULT_MODEL, k: int = K, seed: int = 0, options: dict[str, Any] | None = None
    ) -> None:
        self.model, self.k, self.seed, self.options = model, k, seed, options

    def fit(self, X: Any, y: Any) -> Self:
        self.classes_, indices = np.unique(np.asarray(y), return_inverse=True)
        options: dict[str, Any] = {"audit": False, **(self.options or {})}
        words = options.pop("labels", None) or [str(name) for name in self.classes_]
        words = [words[name] for name in self.classes_.tolist()] if isinstance(words, dict) else words
        self.words_ = [word.strip() for word in (words.split(",") if isinstance(words, str) else words)]
        if len({word.casefold() for word in self.words_}) != len(self.classes_):
            raise cs.InputError(
                f"Each of the {len(self.classes_)} classes needs its own word, apart from case and spaces."
            )
        self.lm_ = cs.load_model(self.model)
        rows = [(text, self.words_[at]) for text, at in zip(_texts(X), indices, strict=True)]
        self.picks_ = cs.select(rows, k=self.k, model=self.lm_, seed=self.seed, **options)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        jobs = [Job(self.picks_.rows, Row(at, text, "")) for at, text in enumerate(_texts(X))]
        scores = likelihoods(self.lm_, self.picks_.format, jobs, [self.words_] * len(jobs), work=cs.Work()).scores
        assert scores is not None
        return softmax(scores)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


def _texts(X: Any) -> list[str]:
    texts = np.asarray(X, dtype=object)
    if texts.ndim == 0 or texts.size != len(texts) or not all(isinstance(text, str) for text in texts.flat):
        raise cs.InputError("X must be a sequence of texts, or one column of them.")
    return list(texts.flat)
