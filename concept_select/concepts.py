"""A learned concept: a few embeddings kept outside the model."""

import hashlib
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

lazy import numpy as np
lazy import safetensors.numpy

from concept_select import storage
from concept_select.errors import InputError
from concept_select.prompts import Format

type Array = np.ndarray  # a dataclass reads its annotations, and an alias keeps that from importing numpy


@dataclass(frozen=True, eq=False, repr=False)
class Concept:
    """One θ for each task learned together. They stay together, since the calibrated score needs them all."""

    embeddings: Array  # [tasks, tokens, width], float32
    formats: dict[str, Format]  # by task name, in the order of `embeddings`
    model: str
    model_fingerprint: str
    learning: dict[str, Any] = field(default_factory=dict)  # settings, curve and held-back accuracy

    def __repr__(self) -> str:
        return f"Concept({', '.join(self.formats)}; {self.embeddings.shape[1]} tokens on {self.model})"

    @cached_property
    def fingerprint(self) -> str:
        return storage.fingerprint(_digest(self.embeddings), self.formats, self.model_fingerprint)

    def index(self, task: str) -> int:
        if task not in self.formats:
            raise InputError(
                f"This concept was learned for {', '.join(self.formats)}, not {task}. "
                f"Learn one for {task}, or load it with that name."
            )
        return list(self.formats).index(task)

    def tokens(self, task: str) -> np.ndarray:
        """θ, as [tokens, width]."""
        theta: np.ndarray = self.embeddings[self.index(task)]
        return theta

    def format(self, task: str) -> Format:
        return list(self.formats.values())[self.index(task)]

    def require_model(self, name: str, fingerprint: str) -> None:
        if fingerprint != self.model_fingerprint:
            raise InputError(
                f"This concept was learned on {self.model}, and {name} has other weights. "
                "Use that model, or learn again on this one."
            )

    def save(self, path: str | Path) -> None:
        about = {
            "formats": {name: asdict(entry) for name, entry in self.formats.items()},
            "model": self.model,
            "model_fingerprint": self.model_fingerprint,
            "learning": self.learning,
            "digest": _digest(self.embeddings),
        }
        content = safetensors.numpy.save(
            {"embeddings": self.embeddings}, {"concept_select": storage.encode("concept", about)}
        )
        storage.write_bytes(Path(path), content)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with storage.naming_damage(Path(path)), safetensors.safe_open(path, "numpy") as file:
            about = storage.decode("concept", file.metadata()["concept_select"], Path(path))
            embeddings = file.get_tensor("embeddings")
            if about.pop("digest") != _digest(embeddings):
                raise ValueError("its checksum does not match")
            formats = {name: Format(**entry) for name, entry in about.pop("formats").items()}
            return cls(embeddings, formats, **about)


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()
