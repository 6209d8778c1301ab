"""A transformers model on this machine."""

import copy
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from concept_select.errors import InputError
from concept_select.lm import architectures, arithmetic, distributed, generation, kernels, memory
from concept_select.lm.packed import PackedEngine
from concept_select.lm.packing import Ids, Scored, walk
from concept_select.lm.padded import PaddedEngine, weight_of
from concept_select.lm.protocol import Precision, Request, Score, as_requests
from concept_select.lm.tokens import Encoder
from concept_select.prompts import Prompt
from concept_select.storage import fingerprint
from concept_select.work import Work

_SLICE_FLOP = 2.5e12  # about twenty seconds on two AVX2 cores: the most that an interruption loses
_GRAPH_BYTES = 1e9  # activations that are kept for one backward pass
_SMALL = 400e6  # parameters, up to which every precision's weights stay in memory together
_SAMPLE = (
    "The river rose overnight, and by morning the lower fields were under water. "
    "Officials said 1,200 homes had lost power.\n\n"
    "Question: why won't my card work abroad?\nAnswer: billing\n\n"
    "i really loved this film , even though the ending is a mess lol\n"
    "Text: Shares of Acme Corp. fell 4.5 % on Tuesday after profits missed forecasts.\nLabel: negative\n\n"
    "Text: She gave him the book that he had asked for!\nLabel: correct\n\n"
    "The village (population 312) lies in the north of Spain; its church was built in 1740. "
    "How many players are on a team? Don't tell me, I hate guessing."
)


class LocalModel:
    """The model is only read. Its weights are copied on first use, so wrap it again if you change them."""

    can_score = True

    def __init__(
        self, model: Any, tokenizer: Any, name: str, *, chat: bool = True, fast: Precision | None = None
    ) -> None:
        self.model, self.name, self.chat = model, name, chat
        self.encoder = Encoder(tokenizer, chat=chat)
        self.embeddings = weight_of(model.get_input_embeddings())
        config, head = model.config.get_text_config(), model.get_output_embeddings().weight
        # Offloading gives a tied head a tensor of its own.
        self.tied: bool = config.tie_word_embeddings if head.is_meta else head is model.get_input_embeddings().weight
        self.window: int = (
            getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None) or 2048
        )
        self.parameters = sum(parameter.numel() for parameter in model.parameters())
        self.parts = architectures.describe(model)
        native: list[Precision] = kernels.supported(self.embeddings.device) if self.parts else ["float32"]
        if fast is not None and fast not in native:
            raise InputError(f"{name} cannot run in {fast} on this hardware. Use one of: {', '.join(native)}.")
        self.screening: Precision = fast or kernels.fastest(native, self.embeddings.shape[1])
        self.learning: Precision = "bfloat16" if "bfloat16" in native and fast != "float32" else "float32"
        self.prefix: Tensor | None = None
        self._prefix_ids: Ids = ()
        self._packed = True
        self._engines: dict[tuple[str, bool], PackedEngine] = {}

    def __repr__(self) -> str:
        return f"LocalModel({self.name!r})"

    @cached_property
    def fingerprint(self) -> str:
        """From a sample of every tensor, so it follows the weights and not their name or folder."""
        places = [name.rpartition(".") for name, _ in self.model.named_parameters()]
        flat = (weight_of(self.model.get_submodule(owner), name).flatten() for owner, _, name in places)
        samples = (p[:: max(1, len(p) // 61)].float().cpu().numpy().tobytes() for p in flat)
        return fingerprint(sorted({hashlib.sha256(sample).hexdigest() for sample in samples}))

    def with_prefix(self, theta: np.ndarray | Tensor, first: int = 0) -> Self:
        """The same model, reading θ before every prompt. `first` is its first row among several concepts'."""
        view = copy.copy(self)
        view.prefix = torch.as_tensor(theta, device=self.embeddings.device)
        view._prefix_ids = self.soft_ids(first, first + len(theta))
        return view

    def for_learning(self) -> Self:
        """The same model, fast in the precision that has gradients. A large one keeps a single copy of its weights.

        In float32 that copy can be the packed one, since the backward pass reads the model's own weights.
        """
        view = copy.copy(self)
        view.screening, view._packed = self.learning, self.learning == "float32" or self.parameters <= _SMALL
        return view

    def loglikelihood(self, pairs: Sequence[tuple[str, str]], *, fast: bool = False) -> list[float]:
        """Summed log P(target | context) for each (context, target), in float32 unless `fast`."""
        return [score.logprob for score in self.score(as_requests(pairs), fast=fast, work=Work())]

    def count(self, text: str) -> int:
        return len(self.encoder.piece(text, False))

    def length(self, prompt: Prompt) -> int:
        return len(self.prompt_ids(prompt))

    def soft_ids(self, start: int, stop: int) -> Ids:
        """The ids that name rows of a `soft` tensor."""
        return tuple(range(len(self.embeddings) + start, len(self.embeddings) + stop))

    def prompt_ids(self, prompt: Prompt) -> Ids:
        return self.encoder.prompt(prompt, self._prefix_ids)

    def encode(self, requests: Sequence[Request]) -> list[Scored]:
        prompts = {prompt: self.prompt_ids(prompt) for prompt in {request.prompt for request in requests}}
        targets = (self.encoder.target(*request) for request in requests)
        return [Scored(prompts[request.prompt] + ids, len(ids)) for request, ids in zip(requests, targets, strict=True)]

    def cost(self, sequences: Sequence[Scored]) -> int:
        """Tokens in their trie."""
        return sum(len(new) for _, _, new in walk(sequences))

    def score(self, requests: Sequence[Request], *, fast: bool = False, work: Work) -> list[Score]:
        sequences = self.encode(requests)
        totals = self.run(sequences, self.prefix, precision=self.screening if fast else "float32", work=work)
        return [Score(total, sequence.targets) for total, sequence in zip(totals, sequences, strict=True)]

    def run(
        self,
        sequences: Sequence[Scored],
        soft: Tensor | None,
        *,
        join: bool = False,
        precision: Precision = "float32",
        work: Work,
    ) -> list[float]:
        """Summed target log-probabilities, slice by slice: each is shared among the processes, and kept.

        With `join`, the rows of `soft` are also rows of the head.
        """
        if (longest := max((len(sequence.ids) for sequence in sequences), default=0)) > self.window + 1:
            raise InputError(
                f"A prompt and its target have {longest} tokens, and {self.name} reads at most {self.window}. "
                "Shorten them."
            )
        slices = list(
            self._slices(sequences, _SLICE_FLOP * (1 if self.embeddings.is_cpu else 30) / (2 * self.parameters))
        )
        work.expect(sum(tokens for _, tokens in slices))
        setting = work.journal and (self._identity(soft), join, precision)
        totals = np.zeros(len(sequences), np.float32)

        @torch.no_grad()
        @self._steady()
        def compute(part: list[Scored]) -> bytes:
            mine = distributed.share(part)
            found = self.engine(precision).logprobs(mine, soft, soft if join else None).tolist() if mine else []
            return np.array(distributed.join(found), np.float32).tobytes()

        for indices, tokens in slices:
            part = [sequences[index] for index in indices]
            kept = distributed.once(work, fingerprint(setting, part) if setting else "", partial(compute, part))
            totals[indices] = np.frombuffer(kept, np.float32)
            work.advance(tokens)
        return list(totals.tolist())

    def gradient(self, sequences: Sequence[Scored], soft: Tensor) -> tuple[float, Tensor]:
        """The mean negative log-likelihood per target token, and its gradient for `soft`.

        Where the head is tied to the embeddings, the rows of `soft` join it.
        """
        soft = soft.detach().requires_grad_()
        mine = distributed.share(sorted(sequences))
        most = _GRAPH_BYTES * (1 if soft.is_cpu else 8) / (self.parameters / soft.shape[1] * 4)
        summed = soft.new_zeros(soft.numel() + 1)
        for indices, _ in self._slices(mine, most):
            with torch.enable_grad(), self._steady():
                loss = (
                    -self.engine(self.learning)
                    .logprobs([mine[i] for i in indices], soft, soft if self.tied else None)
                    .sum()
                )
                summed += torch.cat([torch.autograd.grad(loss, soft)[0].flatten(), loss.detach()[None].to(soft.device)])
        summed = distributed.total(summed) / sum(sequence.targets for sequence in sequences)
        return float(summed[-1]), summed[:-1].view_as(soft)

    def generate(self, prompts: Sequence[Prompt], *, limit: int, stop: str, work: Work) -> list[str]:
        inputs = [self.prompt_ids(prompt) for prompt in prompts]
        with arithmetic.own_precision(self.embeddings.device):
            return generation.generate(
                self.model, self.encoder.tokenizer, inputs, self.prefix, limit, stop, self._identity(self.prefix), work
            )

    def alternatives(
        self, prompt: Prompt, target: str, count: int = 5
    ) -> list[tuple[str, float, list[tuple[str, float]]]]:
        """Each of the target's tokens, its probability, and the likeliest tokens at its place."""
        ((ids, size),) = self.encode([Request(prompt, target)])
        with torch.no_grad(), self._steady():
            shares = (
                PaddedEngine(self.model)
                .logits([ids[-self.window - 1 : -1]], self.prefix)[0, -size:]
                .float()
                .softmax(-1)
            )
        decode, top = self.encoder.tokenizer.decode, shares.topk(count)
        return [
            (
                decode([token]),
                float(row[token]),
                [(decode([other]), share) for other, share in zip(others, values, strict=True)],
            )
            for token, row, others, values in zip(
                ids[-size:], shares, top.indices.tolist(), top.values.tolist(), strict=True
            )
        ]

    def engine(self, precision: Precision) -> PackedEngine | PaddedEngine:
        if self.parts is None:
            return PaddedEngine(self.model)
        if (key := (precision, self._packed)) not in self._engines:
            if self.parameters > _SMALL:
                self.release()
            sample = self.encoder.prompt(Prompt(_SAMPLE))[: self.window]
            with torch.no_grad():
                self._engines[key] = PackedEngine(self.model, self.parts, precision, sample, packed=self._packed)
            if self.parameters > _SMALL:
                memory.return_freed()
        return self._engines[key]

    def release(self) -> None:
        """Free the copied weights. They are made again when needed."""
        self._engines.clear()
        memory.return_freed()

    @contextmanager
    def _steady(self) -> Iterator[None]:
        """Only the packed path's operators are all known to have repeatable forms."""
        device = self.embeddings.device
        with arithmetic.own_precision(device), arithmetic.repeatable(device.type == "cuda" and bool(self.parts)):
            yield

    def _identity(self, soft: Tensor | None) -> str:
        return fingerprint(
            self.fingerprint, self.model.config.to_json_string(), soft is None or soft.cpu().numpy().tobytes()
        )

    def _slices(self, sequences: Sequence[Scored], most: float) -> Iterator[tuple[list[int], int]]:
        """Runs of sequences in trie order, of about `most` tokens, each with its count of new tokens."""
        indices: list[int] = []
        tokens = cost = 0
        for index, _, new in walk(sequences):
            if cost >= most and new:
                yield indices, tokens
                indices, tokens, cost = [], 0, 0
            indices.append(index)
            tokens += len(new)
            cost += len(new) if self.parts else len(sequences[index].ids)
        if indices:
            yield indices, tokens
