"""Prompts as token ids. A user's text never becomes a special token."""

import copy
import re
from functools import lru_cache
from itertools import chain
from typing import Any

lazy from jinja2 import TemplateError

from concept_select.errors import InputError, first_line
from concept_select.lm.packing import Ids
from concept_select.prompts import Prompt

_ANCHOR = "0"
_SLOT = "\ue000"  # a private-use character, where a message goes in a chat template


class Encoder:
    def __init__(self, tokenizer: Any, *, chat: bool = True) -> None:
        self.tokenizer = copy.deepcopy(tokenizer)  # encoding sets flags on it
        self.chat = chat and bool(getattr(tokenizer, "chat_template", None))
        first = self.tokenizer.encode(_ANCHOR)[0]
        wants_start = first in (tokenizer.bos_token_id, tokenizer.eos_token_id)
        self.start: Ids = (first,) if wants_start else ()
        self.blank: Ids = (next((i for i in (tokenizer.bos_token_id, tokenizer.eos_token_id) if i is not None), 0),)
        self.anchor = self._plain(_ANCHOR)
        self.piece = lru_cache(65_536)(self._piece)
        self.frame = lru_cache(None)(self._frame)

    def prompt(self, prompt: Prompt, concept: Ids = ()) -> Ids:
        """The start token if the model wants one, the concept, then the prompt. Never empty."""
        if self.as_turns(prompt):
            messages = prompt.messages()
            frame = self.frame(tuple(message["role"] for message in messages))
            body = tuple(
                chain(
                    *(before + self.piece(m["content"], False) for before, m in zip(frame, messages, strict=False)),
                    frame[-1],
                )
            )
            if body[: len(self.start)] == self.start:
                body = body[len(self.start) :]
        else:
            body = tuple(chain(*(self.piece(piece, index == 0) for index, piece in enumerate(prompt.pieces()))))
        return self.start + concept + body or self.blank

    def target(self, prompt: Prompt, target: str) -> Ids:
        ids = self.piece(target.lstrip() if self.as_turns(prompt) else target, False)
        if not ids:
            raise InputError("A target is empty, so there is nothing to score. Give each one at least a character.")
        return ids

    def as_turns(self, prompt: Prompt) -> bool:
        return self.chat and prompt.turns

    def _plain(self, text: str) -> Ids:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False))

    def _piece(self, text: str, first: bool) -> Ids:
        """SentencePiece adds a space to whatever starts a text, so later pieces are encoded behind an anchor."""
        if not first and (ids := self._plain(_ANCHOR + text))[: len(self.anchor)] == self.anchor:
            return ids[len(self.anchor) :]
        return self._plain(text)

    def _frame(self, roles: tuple[str, ...]) -> list[Ids]:
        """The chat template's own tokens: before each message, and after the last."""
        parts = self._render([(role, _SLOT) for role in roles])
        if len(parts) != len(roles) + 1 and roles[0] == "system":  # no system turn: lead the first one with it
            parts = self._render([("user", f"{_SLOT}\n\n{_SLOT}"), *((role, _SLOT) for role in roles[2:])])
        if len(parts) != len(roles) + 1:
            raise InputError(
                f"The model's chat template cannot hold these turns ({first_line(ValueError(parts[0]))}). "
                "Use --no-chat."
            )
        if re.search(r"<think>\s*\Z", parts[-1]):  # what follows would be thought, not the answer
            parts[-1] += "\n</think>\n\n"
        return [
            tuple(self.tokenizer.encode(part, add_special_tokens=False, split_special_tokens=False)) for part in parts
        ]

    def _render(self, turns: list[tuple[str, str]]) -> list[str]:
        messages = [{"role": role, "content": content} for role, content in turns]
        try:
            text: str = self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        except TemplateError as error:
            return [str(error)]
        return text.split(_SLOT)
