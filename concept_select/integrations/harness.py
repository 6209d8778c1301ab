"""Picks as a task of lm-evaluation-harness. Users' text goes in as fields, which it never reads as Jinja."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

import yaml

from concept_select.answers import NUMBER, final_number
from concept_select.errors import InputError, first_line
from concept_select.lm.loading import Named
from concept_select.picks import Picks
from concept_select.storage import fingerprint
from concept_select.task import Row, Task, text_key

_LOADER = '''"""Reads the test rows that lie beside this file, wherever the folder is moved."""

import json
from pathlib import Path

from datasets import Dataset, DatasetDict


def load(rows, **_):
    with Path(__file__).with_name(rows).open(encoding="utf-8") as lines:
        return DatasetDict(test=Dataset.from_list([json.loads(line) for line in lines]))
'''


def files(picks: Picks, task: Task | None, into: str | None, folder: Path) -> tuple[dict[str, bytes], str]:
    """The folder's files, and the command that runs them."""
    # The harness's request cache knows a task by its name alone.
    digest = fingerprint(picks.rows, picks.format, into, task and task.test)[:8]
    name = re.sub(r"\W+", "_", f"{Path(into).stem if into else picks.task}_picks_{digest}")
    config: dict[str, Any] = {"task": name, "num_fewshot": len(picks), "fewshot_split": None}
    advice = f"lm_eval --model hf --model_args {shlex.quote(f'pretrained={Named(picks.model).source},dtype=float32')}"
    advice += f" --include_path {shlex.quote(str(folder))} --tasks {name}"
    if into:
        return {f"{name}.yaml": _yaml(config | _inside(picks, into))}, advice
    if task is None or not task.test:
        raise InputError("The lm-eval export needs the task's test rows. Pass task=, with more rows if it has none.")
    form = picks.format
    docs = [_doc(picks, task, row) for row in task.test]
    config |= {
        "dataset_kwargs": {"rows": f"{name}.jsonl"},
        "test_split": "test",
        "description": "instruction",
        "target_delimiter": form.target[: len(form.target) - len(form.target.lstrip())],
        "fewshot_delimiter": form.separator,
        "fewshot_config": {"sampler": "first_n", "samples": [_doc(picks, task, row) for row in picks.rows]},
        "metadata": {"version": 1},
    } | _scoring(picks, task)
    if form.rule == "mean" and form.direction == "direct" and task.kind != "text":
        advice += "\nThe harness sums a label's log-probabilities, where this format takes their mean."
    return {
        f"{name}.yaml": _yaml(config) + b"custom_dataset: !function concept_select_rows.load\n",
        f"{name}.jsonl": "".join(json.dumps(doc) + "\n" for doc in docs).encode(),
        "concept_select_rows.py": _LOADER.encode(),
    }, advice


def _doc(picks: Picks, task: Task, row: Row) -> dict[str, Any]:
    form, choices = picks.format, task.choices(row)
    contexts, targets = zip(*(form.parts(row.text, choice, row.options) for choice in choices), strict=True)
    return {
        "row": row.id,
        "instruction": form.instruction and form.instruction + form.separator,
        "shared": contexts[0] if form.direction == "direct" else targets[0].lstrip(),
        "choices": [target.lstrip() for target in targets] if form.direction == "direct" else list(contexts),
        "answer": choices.index(row.label) if row.label in choices else len(choices),
    } | ({"whole": row.label, "final": final_number(row.label) or row.label} if task.kind == "text" else {})


def _scoring(picks: Picks, task: Task) -> dict[str, Any]:
    if task.kind != "text":
        # A whole number as the text is the harness's sign that the choices come first.
        text, target = ("shared", "answer") if picks.format.direction == "direct" else ("answer", "shared")
        metric = {"metric": "acc", "aggregation": "mean", "higher_is_better": True}
        scoring = {"output_type": "multiple_choice", "doc_to_choice": "choices", "metric_list": [metric]}
        return scoring | {"doc_to_text": text, "doc_to_target": target}
    numeric = all(final_number(row.label) for row in task.test)
    steps = [{"function": "regex", "regex_pattern": f"({NUMBER.pattern})", "group_select": -1}] * numeric
    ignored = [",", r"(?s).*####"] * numeric + [r"^\s+", r"[.\s]+$"]
    return {
        "output_type": "generate_until",
        "doc_to_text": "shared",
        "doc_to_target": "whole",
        "generation_kwargs": {"until": [picks.format.stop(row.label for row in task.pool)], "do_sample": False},
        "filter_list": [{"name": "answer", "filter": [*steps, {"function": "take_first"}]}],
        "metric_list": [
            {"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}
            | {"ignore_case": True, "regexes_to_ignore": ignored}
        ],
    }


def _inside(picks: Picks, into: str) -> dict[str, Any]:
    """Inherit an existing task, with the picks as its own documents, since its template needs their fields."""
    picks.format.require_direct("A task of the harness has its own template, so it")
    try:
        from lm_eval.tasks import TaskManager

        manager = TaskManager(include_defaults=not Path(into).is_file())
        path = Path(into) if Path(into).is_file() else manager.task_index[into].yaml_path
        (existing,) = manager.load(str(path) if Path(into).is_file() else into)["tasks"].values()
    except ImportError:
        raise InputError("--into needs the harness. Install the lm-eval extra: pip install '.[lm-eval]'.") from None
    except Exception as error:
        cause = f"Cannot load {into!r} as one task of the harness ({first_line(error)})"
        raise InputError(f"{cause}. See `lm_eval ls tasks`, or give a task's YAML file.") from error
    wanted = [text_key(each.text) for each in picks]
    found: dict[str, dict[str, Any]] = {}
    for doc in existing.fewshot_docs():
        fields = [text_key(value) for value in doc.values() if isinstance(value, str) and value.strip()]
        for key in wanted:
            parts = [field for field in fields if field in key]
            if key in parts or (len(parts) > 1 and sum(map(len, parts)) > 0.6 * len(key)):
                found.setdefault(key, doc)
    if missing := [each.row for each, key in zip(picks, wanted, strict=True) if key not in found]:
        raise InputError(f"Picked row {missing[0]} is not among {into}'s few-shot documents. Pick from its own data.")
    inherited = {key: value for key, value in vars(existing.fewshot_cfg).items() if isinstance(value, str)}
    own = {
        "sampler": "first_n",
        "split": None,
        "samples": json.loads(json.dumps([found[key] for key in wanted], default=str)),
    }
    return {"include": str(Path(path).resolve()), "tag": [], "task_alias": None, "fewshot_config": inherited | own}


def _yaml(config: dict[str, Any]) -> bytes:
    return yaml.safe_dump(config, sort_keys=False).encode()
