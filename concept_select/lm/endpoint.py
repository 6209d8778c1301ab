"""A model behind an OpenAI-compatible server. Every answer is kept, so that none is paid for twice."""

import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import batched
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

lazy import openai

from concept_select.errors import InputError, first_line
from concept_select.lm import distributed
from concept_select.lm.protocol import Request, Score, answer_in, as_requests
from concept_select.prompts import Prompt
from concept_select.storage import fingerprint
from concept_select.work import Work, is_main_process
lazy from concept_select.lm.packing import shared_length

SERVED = "openai:"
BATCH = 8  # texts in one scoring request
_CONCURRENCY, _RETRIES, _TIMEOUT = 4, 4, 300
_THINKING = 4096  # extra tokens for a model that reasons first
_PROBE = "The quick brown fox jumps over the lazy dog"


class Endpoint:
    window = 128_000  # the server knows better, and refuses what is too long

    def __init__(self, name: str) -> None:
        self.check(name)
        self.name, self.model = name, name.removeprefix(SERVED)
        self.notes: list[str] = []
        self._reasons = False
        self._checked = 0  # the longest prompt that was checked for dropped demonstrations
        self._answers: dict[str, Any] = {}
        self._client = openai.OpenAI(
            api_key=os.environ.get("OPENAI_API_KEY") or "none",
            max_retries=_RETRIES,
            timeout=_TIMEOUT,
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_no_retry_without_quota]}),
        )

    @staticmethod
    def check(name: str) -> None:
        if not os.environ.get("OPENAI_BASE_URL"):
            raise InputError(
                f"{name} needs a server. "
                "Set OPENAI_BASE_URL, such as http://localhost:8000/v1 or https://api.openai.com/v1."
            )

    @cached_property
    def can_score(self) -> bool:
        """Some servers answer 200 and ignore `echo`, so only the scores themselves are proof."""
        with self._naming_failure():
            try:
                return self._echo([_PROBE])[0] is not None
            except openai.APIStatusError as error:
                # Some builds of llama.cpp refuse `echo` with a 500.
                if error.status_code in (400, 404, 405, 422, 501) or "echo" in error.response.text:
                    return False
                raise

    def count(self, text: str) -> int:
        """An estimate: the served name says nothing about its tokenizer."""
        return math.ceil(len(text.encode()) / 4)

    def length(self, prompt: Prompt) -> int:
        return self.count(prompt.text())

    def loglikelihood(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        return [score.logprob for score in self.score(as_requests(pairs), work=Work())]

    def score(self, requests: Sequence[Request], *, fast: bool = False, work: Work) -> list[Score]:
        if not self.can_score:
            raise InputError(
                f"{self.name} gives no scores for supplied text. "
                "Use a server that has `echo` with `logprobs`, such as vLLM."
            )
        echoes = self._ask(
            "echo", [request.prompt.text() + request.target for request in requests], self._scored, BATCH, work
        )
        sizes = [_suffix(tokens, request.target) for (tokens, _), request in zip(echoes, requests, strict=True)]
        # Tokens that split a character or span the boundary do not spell the target.
        # The prompt alone then shows where it starts.
        unclear = [at for at, size in enumerate(sizes) if not size]
        for at, (before, _) in zip(
            unclear,
            self._ask("echo", [requests[at].prompt.text() or " " for at in unclear], self._scored, BATCH, work),
            strict=True,
        ):
            tokens = echoes[at][0]
            sizes[at] = max(1, len(tokens) - shared_length(before, tokens))
        kept = [
            [value for value in logprobs[-size:] if value is not None]
            for (_, logprobs), size in zip(echoes, sizes, strict=True)
        ]
        if not all(kept):
            raise InputError(f"{self.name} gave no score for a target. Give it some context before the target.")
        return [Score(sum(values), len(values)) for values in kept]

    def generate(self, prompts: Sequence[Prompt], *, limit: int, stop: str, work: Work) -> list[str]:
        def ask(some: Sequence[Prompt]) -> list[Any]:
            turns = [
                prompt.messages() if prompt.turns else [{"role": "user", "content": prompt.text()}] for prompt in some
            ]
            return self._ask(f"chat {limit}", turns, lambda batch: [self._chat(batch[0], limit)], 1, work)

        replies = ask(prompts)
        longest = max((prompt for prompt in prompts if prompt.shots), key=self.length, default=None)
        if longest and self.length(longest) > self._checked:
            self._checked = self.length(longest)
            (_, whole), (_, shorter) = ask([longest, longest._replace(shots=longest.shots[1:])])
            if whole and shorter and whole <= shorter:
                self.notes.append(
                    f"{self.name} is dropping demonstrations: its count of prompt tokens does not grow with them. "
                    "Raise its context size, or lower k."
                )
        return [answer_in(reply, stop) for reply, _ in replies]

    def _ask(
        self, kind: str, questions: Sequence[Any], send: Callable[[Sequence[Any]], list[Any]], size: int, work: Work
    ) -> list[Any]:
        """Answers in order. Those that are not kept yet are asked for, a few requests at a time."""
        keys = [fingerprint(str(self._client.base_url), self.model, kind, question) for question in questions]
        asked = dict(zip(keys, questions, strict=True))
        tokens = {key: self.count(_spoken(question)) for key, question in asked.items()}
        work.expect(sum(tokens.values()))
        for key in asked:
            if key not in self._answers and (kept := work.recall(key)):
                self._answers[key] = json.loads(kept)
        missing = [key for key in asked if key not in self._answers] if is_main_process() else []
        work.advance(sum(tokens.values()) - sum(tokens[key] for key in missing))
        failed = False

        def answer(batch: tuple[str, ...]) -> int:
            nonlocal failed
            if failed:
                return 0
            try:
                for key, value in zip(batch, send([asked[key] for key in batch]), strict=True):
                    work.keep(key, json.dumps(value).encode())
                    self._answers[key] = value
            except BaseException:
                failed = True
                raise
            return sum(tokens[key] for key in batch)

        with self._naming_failure(), ThreadPoolExecutor(_CONCURRENCY) as threads:
            for done in threads.map(answer, batched(missing, size, strict=False), buffersize=2 * _CONCURRENCY):
                work.advance(done)
        return distributed.from_main([self._answers.get(key) for key in keys])

    def _scored(self, texts: Sequence[str]) -> list[Any]:
        echoes = self._echo(texts)
        if None in echoes:
            raise InputError(f"{self.name} stopped giving scores. Run the same command to continue.")
        return echoes

    def _echo(self, texts: Sequence[str]) -> list[Any]:
        """Each text's (tokens, log-probabilities), without the one token that is generated; or None."""
        prompt = list(texts) if len(texts) > 1 else texts[0]
        response = self._client.completions.create(
            model=self.model, prompt=prompt, echo=True, logprobs=1, max_tokens=1, temperature=0
        )
        echoes: list[Any] = [None] * len(texts)
        for choice in getattr(response, "choices", None) or ():
            tokens, logprobs = (getattr(choice.logprobs, part, None) for part in ("tokens", "token_logprobs"))
            if tokens and logprobs and len(tokens) == len(logprobs) > 1 and None not in logprobs[1:]:
                echoes[choice.index] = [tokens[:-1], logprobs[:-1]]
        return echoes

    def _chat(self, messages: Any, limit: int) -> list[Any]:
        """[reply, the server's count of prompt tokens]"""

        def create(**options: Any) -> list[Any]:
            response = self._client.chat.completions.create(model=self.model, messages=messages, **options)
            if not getattr(response, "choices", None):
                raise InputError(f"{self.name} answered without a reply. Check that OPENAI_BASE_URL ends in /v1.")
            choice = response.choices[0]
            return [choice.message.content or "", response.usage and response.usage.prompt_tokens, choice.finish_reason]

        if not self._reasons:
            try:
                reply, counted, finish = create(max_tokens=limit, temperature=0)
                if finish == "length" and not answer_in(reply, ""):  # it was still thinking
                    reply, counted, _ = create(max_tokens=limit + _THINKING, temperature=0)
                return [reply, counted]
            except openai.BadRequestError as error:
                if "max_completion_tokens" not in str(error) and "temperature" not in str(error):
                    raise
                self._reasons = True
        return create(max_completion_tokens=limit + _THINKING)[:2]

    @contextmanager
    def _naming_failure(self) -> Iterator[None]:
        try:
            yield
        except openai.OpenAIError as error:
            key = os.environ.get("OPENAI_API_KEY")
            said = str(error)
            if isinstance(error, openai.APIStatusError):
                said = f"{error.status_code}: {' '.join(error.response.text.split())}"
            cause = first_line(ValueError(said.replace(key, "<key>") if key else said))
            raise InputError(
                f"{self.name} failed ({cause}). Check OPENAI_BASE_URL, OPENAI_API_KEY and the name; "
                "the same command continues from here."
            ) from None


def _spoken(question: str | list[dict[str, str]]) -> str:
    return question if isinstance(question, str) else "\n".join(message["content"] for message in question)


def _suffix(tokens: list[str], target: str) -> int:
    """How many of the last tokens spell the target exactly, or 0."""
    spelt = ""
    for size, token in enumerate(reversed(tokens), 1):
        spelt = token + spelt
        if len(spelt) >= len(target):
            return size if spelt == target and target.isascii() else 0
    return 0


def _no_retry_without_quota(response: Any) -> None:
    if response.status_code == 429 and b"insufficient_quota" in response.read():
        response.headers["x-should-retry"] = "false"
