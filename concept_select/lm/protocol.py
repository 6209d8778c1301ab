"""What the method needs from a model. Implement `Reader` to plug in your own."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from concept_select.prompts import Prompt
from concept_select.work import Work

type Precision = Literal["float32", "bfloat16", "int8"]


class Request(NamedTuple):
    prompt: Prompt
    target: str


class Score(NamedTuple):
    logprob: float  # summed over the target's tokens
    tokens: int


@runtime_checkable
class Reader(Protocol):
    name: str
    window: int  # the most tokens in a prompt and its target

    @property
    def can_score(self) -> bool:
        """False for a server that only generates."""

    def count(self, text: str) -> int:
        """Tokens in a text."""

    def length(self, prompt: Prompt) -> int:
        """Tokens in a prompt."""

    def score(self, requests: Sequence[Request], *, fast: bool = False, work: Work) -> list[Score]:
        """log P(target | prompt). With `fast`, low precision is good enough."""

    def generate(self, prompts: Sequence[Prompt], *, limit: int, stop: str, work: Work) -> list[str]:
        """The greedy continuation, of at most `limit` tokens, up to `stop`."""


def answer_in(reply: str, stop: str) -> str:
    """A reply without its thinking block, closed or not, and up to `stop`."""
    answer = reply.rpartition("</think>")[2].partition("<think>")[0].lstrip()
    return (answer.partition(stop)[0] if stop else answer).strip()


def as_requests(pairs: Sequence[tuple[str, str]]) -> list[Request]:
    """Spaces that end a context move to its target, where tokenizers expect them."""
    return [Request(Prompt(kept := context.rstrip()), context[len(kept) :] + target) for context, target in pairs]
