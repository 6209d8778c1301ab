"""The learner, the scorer and reading, against plain forward passes."""

import random
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import tiny
import torch

import concept_select as cs
from concept_select.answers import is_right
from concept_select.fitting import Fitter, Job
from concept_select.lm.protocol import Score, answer_in
from concept_select.prompts import paper_format
from concept_select.task import Row


def test_a_concept_learns_a_task_on_a_real_model(gpt2):
    task = cs.load_task("demo", format="bare")
    concept = cs.learn(task, model=gpt2, budget=2500)
    found = concept.learning["held_back"]["demo"]
    assert found["accuracy"] > found["commonest"] + 0.25 and concept.embeddings.shape == (1, 10, 768)
    assert concept.learning["checks"][-1][1] < concept.learning["losses"][0]


@pytest.mark.parametrize("direction", ["direct", "channel"])
def test_steps_are_exact_seeded_and_lower_the_loss(lm, direction):
    task = cs.load_task(tiny.rows(), format="paper", direction=direction)
    first, again, other = (cs.learn(task, model=lm, steps=30, tokens=4, seed=seed) for seed in (0, 0, 1))
    losses = first.learning["losses"]
    assert len(losses) == 30 and np.mean(losses[-5:]) < np.mean(losses[:5])
    assert first.fingerprint == again.fingerprint != other.fingerprint


def test_the_update_is_the_published_one(lm):
    task = cs.load_task(tiny.rows(8), format="paper")
    theta = lm.embeddings[:3].clone().requires_grad_()
    optimiser = torch.optim.AdamW([theta], lr=1e-2, weight_decay=0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, total_iters=4)
    reader = lm.with_prefix(theta)
    sequences = reader.encode(
        [Fitter(reader, task.formats[0]).fit(Job((), row), [row.label]).requests[0] for row in task.fit]
    )
    for _ in range(4):
        theta.grad = lm.gradient(sequences, theta)[1].clone()
        torch.nn.utils.clip_grad_norm_(theta, 1)
        optimiser.step()
        schedule.step()
    learned = cs.learn(task, model=lm, steps=4, tokens=3, batch_size=len(task.fit))
    np.testing.assert_allclose(learned.embeddings[0], theta.detach(), atol=1e-5)


def test_auto_chooses_the_format_and_the_direction_on_held_back_rows(lm):
    concept = cs.learn(cs.load_task(tiny.rows(), direction="auto"), model=lm, steps=1)
    trials = concept.learning["formats"]["rows"]
    best = max(trials, key=lambda trial: trial["separation"])
    assert {trial["direction"] for trial in trials} == {"direct", "channel"}
    assert (concept.format("rows").name, concept.format("rows").direction) == (best["name"], best["direction"])
    assert {form.direction for form in cs.load_task(tiny.rows()).formats} == {"direct"}


def test_the_concept_score_is_bayes_rule(concept, task, lm):
    ranking = cs.score(concept, task, model=lm)
    assert len(ranking) == len(task.pool) and [entry.score for entry in ranking] == sorted(
        (entry.score for entry in ranking), reverse=True
    )
    for row, score in ranking.entries[::7]:
        parts = f"Text: {row.text}\nLabel:", f" {row.label}"
        assert score == pytest.approx(
            tiny.plain_text(lm, *parts, concept.tokens("rows")) - tiny.plain_text(lm, *parts), abs=2e-3
        )


def published(lm, concept, text):
    """Each task's raw score, on a model that really has the new rows."""
    tasks, size, width = concept.embeddings.shape
    grown = tiny.model()
    grown.resize_token_embeddings(640 + tasks * size, mean_resizing=False)
    grown.get_input_embeddings().weight.data[640:] = torch.tensor(concept.embeddings.reshape(-1, width))
    ids = lm.encoder.tokenizer.encode(text)
    return np.array(
        [tiny.plain(grown, ids, range(640 + at * size, 640 + (at + 1) * size)) / size for at in range(tasks)]
    )


def test_the_paper_score_is_raw_alone_and_calibrated_together(lm):
    tasks = [
        cs.load_task(tiny.rows(40, labels=labels), format="paper", name=name)
        for name, labels in (("a", ("good", "bad")), ("b", ("odd", "bad")))
    ]
    alone, together = (cs.learn(some, model=lm, steps=5, tokens=3) for some in (tasks[1], tasks))
    raw, calibrated = (cs.score(concept, tasks[1], model=lm, method="paper") for concept in (alone, together))
    assert (raw.method, calibrated.method) == ("paper (raw)", "paper (calibrated)")
    assert raw[0].score == pytest.approx(published(lm, alone, f"{raw[0].row.text} {raw[0].row.label}")[0], abs=1e-4)
    shares = np.exp(published(lm, together, f"{calibrated[0].row.text} {calibrated[0].row.label}") / 50)
    assert calibrated[0].score == pytest.approx(shares[1] / shares.sum(), abs=1e-6)

    picks = cs.pick(alone, tasks[1], model=lm, k=3, method="paper")
    best = max(
        permutations(raw.top(3)),
        key=lambda order: published(lm, alone, " ".join(f"{row.text} {row.label}" for row in order))[0],
    )
    assert picks.rows == best and "raw" in picks.notes[0]


def test_tasks_learned_together_each_spend_about_the_budget(lm, monkeypatch):
    tasks = [cs.load_task(tiny.rows(), format="paper", name=name) for name in "abcdef"]
    plain = type(lm).gradient

    def spent(learned):
        costs = []

        def counted(self, sequences, soft):
            costs.append(self.cost(sequences))
            return plain(self, sequences, soft)

        monkeypatch.setattr(type(lm), "gradient", counted)
        cs.learn(learned, model=lm, budget=600)
        return sum(costs)

    together = spent(tasks)
    assert together == pytest.approx(6 * 600, rel=0.35)
    assert together <= 1.1 * 6 * spent(tasks[0])


@pytest.mark.parametrize("method", ["concept", "paper"])
def test_ranking_and_ordering_run_every_token_under_a_bar_that_ends_full(concept, task, lm, method, monkeypatch):
    bars = []
    monkeypatch.setattr("concept_select.terminal.Bar.__exit__", lambda bar, *_: bars.append(bar.task))
    work = cs.Work(progress=True)
    cs.evaluate(concept, task, model=lm, methods=[method], test_size=2, work=work)
    assert [bar.completed for bar in bars] == [bar.total for bar in bars]
    assert sum(bar.total for bar in bars) == work.tokens


def test_s8_an_untied_head_has_the_concept_score_only(task):
    lm = cs.load_model(tiny.model("llama"), tiny.tokenizer())
    concept = cs.learn(task, model=lm, steps=2)
    row, score = cs.score(concept, task, model=lm)[0]
    parts = f"Text: {row.text}\nLabel:", f" {row.label}"
    assert score == pytest.approx(
        tiny.plain_text(lm, *parts, concept.tokens("rows")) - tiny.plain_text(lm, *parts), abs=2e-3
    )
    with pytest.raises(cs.InputError, match="tied"):
        cs.score(concept, task, model=lm, method="paper")


def test_s9_a_reloaded_concept_ranks_alike_and_refuses_another_model(concept, task, lm, model_folder, tmp_path):
    concept.save(tmp_path / "concept.safetensors")
    loaded = cs.Concept.load(tmp_path / "concept.safetensors")
    assert cs.score(loaded, task, model=model_folder) == cs.score(concept, task, model=lm)
    with pytest.raises(cs.InputError, match="other weights"):
        cs.score(loaded, task, model=cs.load_model(tiny.model(seed=1), tiny.tokenizer()))


def test_r2_copies_and_order_change_no_score(concept, task, lm):
    ranking = cs.score(concept, task, model=lm)
    rows = tiny.rows() + [ranking[0].row[1:3]] * 4
    other = cs.load_task(random.Random(0).sample(rows, len(rows)), format="plain")
    assert [(row.text, score) for row, score in cs.score(concept, other, model=lm)] == [
        (row.text, score) for row, score in ranking
    ]
    assert [each.text for each in cs.pick(concept, other, model=lm, method="concept")].count(ranking[0].row.text) == 1


class Scripted:
    """A model of the user's own: one token at -1.0, or three at -0.5 each."""

    name, window, can_score = "scripted", 1000, True

    def count(self, text):
        return len(text.split())

    def length(self, prompt):
        return self.count(prompt.text())

    def score(self, requests, *, fast=False, work):
        return [Score(-1.0, 1) if request.target == " good" else Score(-1.5, 3) for request in requests]

    def generate(self, prompts, *, limit, stop, work):
        raise AssertionError


@pytest.mark.parametrize(("format", "rule", "answer"), [("paper", "mean", "bad"), ("plain", "sum", "good")])
def test_s3_the_rule_decides_and_is_named(task, format, rule, answer):
    table = cs.evaluate(None, task, models=[Scripted()], methods="zero-shot", format=format)
    assert table.results[0]["rule"] == rule and {each["prediction"] for each in table.predictions} == {answer}


@pytest.mark.parametrize("direction", ["direct", "channel"])
def test_s6_long_prompts_get_one_cut_for_every_label(direction):
    lm = cs.load_model(tiny.model(window=64), tiny.tokenizer())
    shown = tuple(Row(at, f"item {at} is " + "fine " * 40, "good") for at in range(5))
    job, labels = Job(shown, Row(9, "my " * 100, "bad")), ["bad", "very bad and late indeed"]
    fitted = Fitter(lm, paper_format(direction)).fit(job, labels)
    assert fitted.cut and 0 < fitted.dropped < 5 and len({request.prompt.shots for request in fitted.requests}) == 1
    assert "item 4" in fitted.requests[0].prompt.text() and "item 0" not in fitted.requests[0].prompt.text()
    assert max(len(sequence.ids) for sequence in lm.encode(fitted.requests)) <= 64
    task = replace(cs.load_task(tiny.rows(), format="paper", direction=direction), test=(job.row,))
    result = cs.evaluate(None, task, models=[lm], methods="zero-shot", examples=shown).results[1]
    assert result["cut"] == 1 and result["dropped"] > 0


def test_s5_braces_in_text_are_not_fields():
    form = cs.load_task(tiny.rows(), format="Say {x}: {text} => {label}", instruction="Use {labels}.").formats[0]
    assert form.parts("{label} {{text}}", "{text}") == ("Say {x}: {label} {{text}} =>", " {text}")
    assert form.instruction == "Use bad, good."


@pytest.mark.parametrize(
    ("label", "said", "right"),
    [
        ("3 + 4\n#### 1,200", "It is 5 or so, then $1200.00.", True),
        ("#### 7", "#### 7\nNext: 9", True),
        ("#### -7", "10-7", False),
        ("#### 7", "no idea", False),
        ("Paris", " paris. ", True),
        ("Apollo 11", "Gemini 11", False),
    ],
)
def test_free_text_is_judged_by_its_final_number_or_exactly(task, label, said, right):
    assert is_right(replace(task, kind="text"), Row(0, "", label), said) == right


def test_a_thought_is_never_the_answer():
    assert answer_in("<think>\nrefund?\n</think>\n\nbilling\nmore", "\n") == "billing"
    assert answer_in("<think>refund", "\n") == ""
