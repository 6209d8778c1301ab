"""python -m recipes.concept_map

The t-SNE map of the concepts that `recipes.study` learned, whether like tasks lie together, and each concept's nearest
real words. Writes results/map/.
"""

import argparse
from itertools import permutations
from pathlib import Path

import numpy as np
from sklearn.metrics.pairwise import cosine_similarity

import concept_select as cs
from concept_select.report import plots
from recipes import charts, tables

ALIKE = [("sst2", "fpb"), ("emoc", "emos"), ("ethos-so", "ethos-r")]  # sentiment, emotion and hate speech
_NEAREST = 8


def togetherness(tokens: np.ndarray, pairs: list[tuple[int, int]]) -> dict[str, float]:
    """The cosine between tasks' mean tokens, and how often renaming the tasks brings the pairs as close."""
    means = tokens.mean(1)
    cosines = cosine_similarity(means - means.mean(0))
    renamed = np.array(list(permutations(range(len(means)))))
    alike = np.mean([cosines[renamed[:, first], renamed[:, second]] for first, second in pairs], 0)
    return {
        "like_pairs": float(alike[0]),
        "all_pairs": float(alike.mean()),
        "p": float((alike >= alike[0] - 1e-6).mean()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--concept", type=Path, default=Path("results/concepts/main-gpt2-large.safetensors"))
    parser.add_argument("--out", type=Path, default=Path("results/map"))
    options = parser.parse_args()
    concept = cs.Concept.load(options.concept)
    lm, tokens = cs.load_model(concept.model), concept.embeddings
    words = lm.embeddings.cpu().numpy()
    pairs = [(concept.index(a), concept.index(b)) for a, b in ALIKE if {a, b} <= set(concept.formats)]
    start = words[: tokens[..., 0].size].reshape(tokens.shape)  # neighbouring tasks begin as neighbouring rows
    kinds = {"learned": tokens, "at the start": start, "change": tokens - start}
    tables.write(
        options.out / "together.csv", [{"tokens": name} | togetherness(each, pairs) for name, each in kinds.items()]
    )
    own = kinds["change"].mean(1) - kinds["change"].mean((0, 1))  # what all tasks share points at unused tokens
    nearest = np.argsort(-cosine_similarity(own, words - words.mean(0)))[:, :_NEAREST]
    rows = [
        {"dataset": name, "words": " ".join(repr(lm.encoder.tokenizer.decode([word])) for word in found)}
        for name, found in zip(concept.formats, nearest.tolist(), strict=True)
    ]
    tables.write(options.out / "words.csv", rows)
    charts.save(plots.concept_map(concept), options.out / "map.png", legend=False)


if __name__ == "__main__":
    main()
