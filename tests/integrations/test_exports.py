import json

import datasets
import lm_eval
import pytest
import tiny
import torch
import yaml
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from peft import PeftModel

import concept_select as cs
from concept_select.lm.padded import PaddedEngine
from concept_select.prompts import Prompt


def run_harness(lm, folder):
    (path,) = folder.glob("*.yaml")
    reader = HFLM(lm.model, tokenizer=lm.encoder.tokenizer, batch_size=8, device="cpu")
    found = lm_eval.simple_evaluate(
        reader,
        tasks=[path.stem],
        task_manager=TaskManager(include_path=str(folder), include_defaults=False),
        bootstrap_iters=0,
    )
    return found["results"][path.stem], found["samples"][path.stem]


def test_plain_exports_keep_the_text(awkward):
    assert cs.export(awkward, "text") == awkward.prompt("{text}") and awkward.rows[0].text in cs.export(awkward, "text")
    assert json.loads(cs.export(awkward, "messages")) == awkward.messages("")[:-1]
    assert [json.loads(line)["text"] for line in cs.export(awkward, "jsonl").splitlines()] == [
        each.text for each in awkward
    ]


@pytest.mark.parametrize(
    ("format", "direction"), [("listed", "direct"), ("bare", "channel"), ("paper", "direct"), ("paper", "channel")]
)
def test_the_harness_gets_our_prompts_scores_and_accuracy(awkward_task, lm, tmp_path, format, direction):
    task = cs.load_task(
        [row[1:3] for row in awkward_task.fit + awkward_task.held_back + awkward_task.audit],
        format=format,
        direction=direction,
    )
    picks = cs.select(task, model=lm, k=2, steps=1, method="concept", audit=False)
    cs.export(picks, "lm-eval", tmp_path / "first", task=task)
    result, samples = run_harness(lm, (tmp_path / "first").rename(tmp_path / "moved"))
    table = cs.evaluate(picks, task, models=[lm], methods="picked")
    ours = {each["row"]: each for each in table.predictions}
    assert result["acc,none"] == table.results[0]["accuracy"] and len(samples) == len(ours)
    for sample in samples:
        each = ours[sample["doc"]["row"]]
        for label, asked, (theirs, _), score in zip(
            task.labels, sample["arguments"], sample["filtered_resps"], each["scores"], strict=True
        ):
            context, target = picks.format.parts(each["text"], label)
            assert "".join(asked) == picks.format.head(picks.rows)._replace(query=context).text() + target
            assert theirs / (lm.count(target) if format == "paper" else 1) == pytest.approx(score, abs=2e-3)


def test_free_text_in_the_harness(lm, tmp_path):
    task = cs.load_task([{"question": f"what is {at} and one?", "answer": f"so\n#### {at + 1}"} for at in range(10)])
    picks = cs.select(task, model=lm, k=2, steps=1, method="concept", audit=False)
    cs.export(picks, "lm-eval", tmp_path, task=task)
    result, samples = run_harness(lm, tmp_path)
    assert samples[0]["arguments"][0][0] == picks.prompt(task.test[0].text) and "exact_match,answer" in result


def test_picks_go_into_an_existing_task(picks, lm, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    (tmp_path / "docs.jsonl").write_text(
        "".join(json.dumps({"review": text, "stars": int(label == "good")}) + "\n" for text, label in tiny.rows())
    )
    (tmp_path / "test.jsonl").write_text('{"review": "new", "stars": 1}\n')
    files = {"train": str(tmp_path / "docs.jsonl"), "test": str(tmp_path / "test.jsonl")}
    config = {
        "task": "theirs",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": files},
        "fewshot_split": "train",
        "test_split": "test",
    }
    config |= {
        "output_type": "multiple_choice",
        "doc_to_text": "R: {{review}} =",
        "doc_to_target": "stars",
        "doc_to_choice": ["no", "yes"],
    }
    (tmp_path / "theirs.yaml").write_text(yaml.safe_dump(config | {"metric_list": [{"metric": "acc"}]}))
    cs.export(picks, "lm-eval", tmp_path / "out", into=str(tmp_path / "theirs.yaml"))
    _, (sample,) = run_harness(lm, tmp_path / "out")
    assert (
        sample["arguments"][0][0]
        == "".join(f"R: {each.text} = {'yes' if each.label == 'good' else 'no'}\n\n" for each in picks) + "R: new ="
    )


@pytest.mark.parametrize(("family", "start"), [("gpt2", False), ("llama", True)])
def test_the_peft_adapter_gives_our_logits(task, tmp_path, family, start):
    lm = cs.load_model(tiny.model(family), tiny.tokenizer(start=start))
    concept = cs.learn(task, model=lm, steps=2)
    cs.export(concept, "peft", tmp_path, model=lm)
    ids = lm.encoder.tokenizer.encode("my parcel is late", add_special_tokens=False)
    prefixed = lm.with_prefix(concept.tokens("rows"))
    ours = PaddedEngine(lm.model).logits([prefixed.prompt_ids(Prompt("my parcel is late"))], prefixed.prefix)
    torch.testing.assert_close(
        PeftModel.from_pretrained(tiny.model(family), tmp_path)(input_ids=torch.tensor([ids])).logits, ours
    )
