"""Every method by name. A method's module is imported when it is first used."""

from collections.abc import Iterable
from importlib import import_module

from concept_select.errors import InputError
from concept_select.selection.selection import Selector

DEFAULT = "verified"
FIXED = {
    "verified": "verified.verified",
    "search": "verified.search",
    "best-of-n": "best_of_n.best_of_n",
    "concept": "top.by_concept",
    "paper": "top.by_paper",
    "random-tokens": "top.by_random_tokens",
    "vote-k": "vote_k.vote_k",
    "entropy": "entropy.entropy",
}
PER_TEXT = {"uniform": "uniform.uniform", "similar": "similar.similar", "bm25": "bm25.bm25"}
WITH_CONCEPT = ("verified", "concept", "paper", "random-tokens", "prefix")


def selector(name: str) -> Selector:
    module, _, function = (FIXED | PER_TEXT)[name].partition(".")
    return getattr(import_module(f"{__package__}.{module}"), function)


def require(name: str, known: Iterable[str], *, has_concept: bool) -> None:
    if name not in known:
        raise InputError(f"Unknown method {name!r}. Use one of: {', '.join(known)}.")
    if name in WITH_CONCEPT and not has_concept:
        raise InputError(f"The method {name} needs a concept. Pass the one that `learn` returned.")
