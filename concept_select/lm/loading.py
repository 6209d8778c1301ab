"""Models by name. A name can be checked without loading its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy import huggingface_hub
lazy import torch
lazy import transformers

from concept_select.concepts import Concept
from concept_select.errors import InputError, first_line
from concept_select.lm import memory
from concept_select.lm.endpoint import SERVED, Endpoint
from concept_select.lm.protocol import Precision, Reader
lazy from concept_select.lm import distributed
lazy from concept_select.lm.local import LocalModel

DEFAULT_MODEL = "gpt2-large"
_HUB_IDS = {"distilgpt2": "distilbert/distilgpt2"} | {
    name: f"openai-community/{name}" for name in ("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl")
}


@dataclass(frozen=True)
class Named:
    """A model that is not loaded yet."""

    name: str
    chat: bool = True
    trust_remote_code: bool = False
    fast: Precision | None = None

    def check(self) -> None:
        if self.name.startswith(SERVED):
            Endpoint.check(self.name)
        elif Path(self.source).is_dir():
            if not (Path(self.source) / "config.json").is_file():
                raise InputError(
                    f"The folder {self.name} has no config.json. Give a folder that `save_pretrained` wrote."
                )
        else:
            with _naming_model(self.name):
                if not isinstance(huggingface_hub.try_to_load_from_cache(self.source, "config.json"), str):
                    huggingface_hub.hf_hub_download(self.source, "config.json")

    @property
    def source(self) -> str:
        return _HUB_IDS.get(self.name, self.name)

    def load(self) -> Reader:
        self.check()
        if self.name.startswith(SERVED):
            return Endpoint(self.name)
        memory.keep_freed()
        device = distributed.device()
        spread = device.type == "cuda" and distributed.alone()
        with _naming_model(self.name), _no_bars():
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self.source, trust_remote_code=self.trust_remote_code
            )
            model = transformers.AutoModelForCausalLM.from_pretrained(
                self.source,
                dtype=torch.float32,
                trust_remote_code=self.trust_remote_code,
                device_map="sequential" if spread else None,
            )
        if type(model.config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(
            model.config, "is_decoder", False
        ):
            raise InputError(f"{self.name} is an encoder, not a causal language model. Name one such as gpt2.")
        return LocalModel(model if spread else model.to(device), tokenizer, self.name, chat=self.chat, fast=self.fast)


type Model = str | Path | Named | Reader


def load_model(
    model: Any = DEFAULT_MODEL,
    tokenizer: Any = None,
    *,
    chat: bool = True,
    trust_remote_code: bool = False,
    fast: Precision | None = None,
) -> Any:
    """A model by name, folder or `openai:NAME`, or a loaded transformers model with its tokenizer.

    `chat=False` ignores a chat template. `fast` overrides the low precision that suits the hardware.
    """
    if isinstance(model, tuple):
        model, tokenizer = model
    if isinstance(model, str | Path):
        return Named(str(model), chat, trust_remote_code, fast).load()
    if isinstance(model, Named):
        return model.load()
    if isinstance(model, Reader):
        return model
    if tokenizer is None:
        raise InputError("A loaded model needs its tokenizer: call load_model(model, tokenizer).")
    return LocalModel(model, tokenizer, model.name_or_path or type(model).__name__, chat=chat, fast=fast)


class Loaded:
    """Holds the model that was last asked for, and no other."""

    def __init__(self) -> None:
        self.asked: Model | None = None
        self.lm: Any = None

    def holds(self, model: Model) -> bool:
        return _named(model) == self.asked

    def get(self, model: Model) -> Reader:
        if not self.holds(model):
            if self.asked is not None:
                self.asked = self.lm = None
                memory.return_freed()
            self.asked, self.lm = _named(model), load_model(model)
        return self.lm


def load_local(model: Model) -> LocalModel:
    lm = None if name_of(model).startswith(SERVED) else load_model(model)
    if not isinstance(lm, LocalModel):
        raise InputError(
            f"A concept lives in a local model's embeddings, and {name_of(model)} has none to offer. "
            "Use it as a reader instead."
        )
    return lm


def learned_on(concept: Concept) -> Named:
    return Named(concept.model, chat=concept.learning["chat"])


def name_of(model: Model) -> str:
    return str(model) if isinstance(model, str | Path) else getattr(model, "name", type(model).__name__)


def check(model: Model) -> None:
    if isinstance(named := _named(model), Named):
        named.check()


def _named(model: Model) -> Named | Reader:
    return Named(str(model)) if isinstance(model, str | Path) else model


@contextmanager
def _naming_model(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{name} runs code from its own repository. Read that code, then pass --trust-remote-code."
            ) from error
        raise InputError(
            f"Cannot load the model {name!r} ({first_line(error)}). "
            f"Give a causal model's Hub id or folder, or one of {', '.join(_HUB_IDS)}."
        ) from error


@contextmanager
def _no_bars() -> Iterator[None]:
    """Hide the bar for reading weights. Downloads keep theirs."""
    previous = transformers.logging.set_tqdm_hook(
        lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True})
    )
    try:
        yield
    finally:
        transformers.logging.set_tqdm_hook(previous)
