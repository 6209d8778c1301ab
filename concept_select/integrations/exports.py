"""`export`: picks as text, chat messages, JSON Lines or a harness task, and a concept as a peft adapter."""

import json
from pathlib import Path

lazy import numpy as np
lazy import safetensors.numpy

from concept_select.concepts import Concept
from concept_select.errors import InputError
from concept_select.lm.loading import Model, Named
from concept_select.picks import Picks
from concept_select.scorer import load_for
from concept_select.storage import write_bytes
from concept_select.task import Task
lazy from concept_select.integrations import harness

TARGETS = ("text", "messages", "jsonl", "lm-eval", "peft")


def export(
    result: Picks | Concept,
    to: str,
    out: str | Path | None = None,
    *,
    task: Task | None = None,
    into: str | None = None,
    model: Model | None = None,
) -> str:
    """Without `out`, the export itself. With it, the files go in that folder, and this says how to use them."""
    if to not in TARGETS:
        raise InputError(f"Unknown export {to!r}. Use one of: {', '.join(TARGETS)}.")
    if into and to != "lm-eval":
        raise InputError("--into names a task of the harness, so it needs --to lm-eval.")
    if to in ("lm-eval", "peft") and out is None:
        raise InputError(f"The {to} export is a folder. Name one with --out.")
    folder = Path(out or ".")
    if to == "peft":
        files, advice = _peft(result, task, model), f"Load it with PeftModel.from_pretrained(model, {str(folder)!r})."
    elif not isinstance(result, Picks):
        raise InputError(f"The {to} export takes picks, not a concept. Call `pick` first.")
    elif to == "lm-eval":
        files, advice = harness.files(result, task, into, folder)
    else:
        name, content = _plain(result, to)
        if out is None:
            return content
        files, advice = {name: content.encode()}, ""
    for name, data in files.items():
        write_bytes(folder / name, data)
    return f"Wrote {', '.join(files)} to {folder}\n{advice}".strip()


def _plain(picks: Picks, to: str) -> tuple[str, str]:
    if to == "text":
        return "prompt.txt", picks.prompt("{text}", ["{options}"])
    if to == "messages":
        return "messages.json", json.dumps(picks.messages("")[:-1], indent=2) + "\n"
    return "demonstrations.jsonl", "".join(json.dumps(each) + "\n" for each in picks.to_json()["demonstrations"])


def _peft(result: Picks | Concept, task: Task | None, model: Model | None) -> dict[str, bytes]:
    concept = result if isinstance(result, Concept) else result.concept
    if concept is None or (task is None and isinstance(result, Concept) and len(concept.formats) > 1):
        raise InputError("The peft export takes a concept, and task= if it has several.")
    theta = concept.tokens(task.name if task else getattr(result, "task", next(iter(concept.formats))))
    if concept.learning["start_token"]:  # peft puts its tokens first, and the start token must come before ours
        lm = load_for(concept, model)
        theta = np.concatenate([lm.embeddings[list(lm.encoder.start)].float().cpu().numpy(), theta])
    config = {
        "peft_type": "PROMPT_TUNING",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": Named(concept.model).source,
        "num_virtual_tokens": len(theta),
        "token_dim": theta.shape[1],
        "num_transformer_submodules": 1,
        "inference_mode": True,
    }
    return {
        "adapter_config.json": json.dumps(config, indent=2).encode(),
        "adapter_model.safetensors": safetensors.numpy.save({"prompt_embeddings": theta}),
    }
