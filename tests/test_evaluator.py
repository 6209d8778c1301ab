import csv
import weakref
from dataclasses import replace

import numpy as np
import pytest
import tiny
from sklearn.metrics import accuracy_score, f1_score

import concept_select as cs
from concept_select.lm import loading
from concept_select.task import stratified


def test_predictions_equal_plain_passes_and_metrics_equal_scikit_learns(picks, task, lm):
    table = cs.evaluate(
        picks, task, models=[lm], methods="picked,uniform,prefix,zero-shot,concept,paper", seeds=2, pool=20
    )
    pool = {row.id: row for row in task.pool}
    for each in table.predictions[::11]:
        head = "".join(f"Text: {pool[at].text}\nLabel: {pool[at].label}\n\n" for at in each["demonstrations"])
        theta = picks.concept.tokens("rows") if each["method"] == "prefix" else None
        expected = [
            tiny.plain_text(lm, f"{head}Text: {each['text']}\nLabel:", f" {label}", theta) for label in task.labels
        ]
        assert (
            each["scores"] == pytest.approx(expected, abs=2e-3)
            and each["prediction"] == task.labels[np.argmax(expected)]
        )
    assert len(table) == 12
    for result in table:
        made = [
            each for each in table.predictions if (each["method"], each["seed"]) == (result["method"], result["seed"])
        ]
        truth, said = [each["label"] for each in made], [each["prediction"] for each in made]
        assert (result["accuracy"], result["macro_f1"]) == pytest.approx(
            (accuracy_score(truth, said), f1_score(truth, said, average="macro"))
        )
        assert result["method"] != "uniform" or len({tuple(each["demonstrations"]) for each in made}) >= 20
    ours, uniform = table.summary[:2]
    assert ours["gains"]["accuracy"][0] == pytest.approx(ours["accuracy"] - uniform["accuracy"])
    assert table.majority["accuracy"] == 0.5


def test_calibration_subtracts_each_labels_mean_on_held_back_texts(picks, task, lm):
    probes = stratified(task.held_back, "calibration", cover=False)[:16]
    mean = np.mean(
        [[tiny.plain_text(lm, picks.prompt(row.text), f" {label}") for label in task.labels] for row in probes], 0
    )
    plain, calibrated = (
        cs.evaluate(picks, task, models=[lm], methods="picked", calibrate=on).predictions for on in (False, True)
    )
    np.testing.assert_allclose(
        [each["scores"] for each in calibrated], [each["scores"] - mean for each in plain], atol=2e-3
    )


def test_one_model_is_in_memory_at_a_time(picks, task, model_folder, tmp_path, monkeypatch):
    tiny.model("llama").save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    alive, load = [], loading.Named.load

    def watched(named):
        assert not any(each() for each in alive)
        lm = load(named)
        alive.append(weakref.ref(lm.model))
        return lm

    monkeypatch.setattr(loading.Named, "load", watched)
    table = cs.evaluate(
        picks, task, model=model_folder, models=[str(tmp_path), model_folder], methods="picked,concept,prefix"
    )
    assert len(alive) == 2 and [each["method"] for each in table] == [
        "picked",
        "concept",
        "picked",
        "concept",
        "prefix",
    ]


def test_r3_own_examples_and_selectors_never_meet_their_test_rows(task, lm):
    def first(selection):
        assert selection.task.test == selection.task.audit == ()
        return selection.pool[: selection.k]

    mine = [(task.test[0].text.upper(), "Good"), ("something else", "bad")]
    table = cs.evaluate(None, task, models=[lm], methods=[first], examples=mine, k=2)
    assert [(each["method"], each["n"]) for each in table] == [
        ("first", len(task.test) - 1),
        ("yours", len(task.test) - 1),
    ]
    assert "1 test rows" in table.notes[0]


def test_r5_a_prompt_that_gives_one_answer_or_loses_is_said_to(picks, task, lm):
    only = replace(picks.audit and picks, audit=picks.audit | {"only_label": "good"})
    assert "answer 'good' every time" in only.verdict
    for gain, words in (
        ([-0.2, -0.3, -0.1], "lose to random"),
        ([0.1, -0.1, 0.3], "no clear gain"),
        ([0.2, 0.1, 0.3], "beat random"),
    ):
        assert words in replace(picks, audit=picks.audit | {"only_label": None, "gains": {"accuracy": gain}}).verdict
    stuck = tiny.model("gptj-head-bias")
    stuck.lm_head.bias.data[tiny.tokenizer().encode(" good")] += 100
    reader = cs.load_model(stuck, tiny.tokenizer())
    assert "answer 'good' every time" in repr(cs.evaluate(picks, task, models=[reader], methods="picked,uniform"))
    assert "answer 'good' every time" in cs.pick(None, task, model=reader, method="search", budget=3000).verdict


@pytest.mark.parametrize("kind", ["choice", "text"])
def test_options_and_free_text_go_end_to_end(lm, kind):
    rows = [{"question": f"what is {at} and one?", "answer": f"so\n#### {at + 1}"} for at in range(40)]
    if kind == "choice":
        rows = [
            {"question": f"which is {at}?", "options": [f"item {at}", "bad", "good"][: 2 + at % 2], "answer": "A"}
            for at in range(40)
        ]
    task = cs.load_task(rows)
    picks = cs.select(task, model=lm, k=2, steps=3, budget=4000)
    table = cs.evaluate(picks, task, models=[lm])
    assert task.kind == kind and len(picks) == 2 and table.results[0]["macro_f1"] is None and table.majority is None
    each = table.predictions[0]
    row = next(row for row in task.test if row.id == each["row"])
    if kind == "choice":
        assert each["scores"] == pytest.approx(
            [tiny.plain_text(lm, picks.prompt(row.text, row.options), f" {option}") for option in row.options], abs=2e-3
        )
    else:
        assert table.results[0]["rule"] == "generated" and each["scores"] is None and each["prediction"]


def test_predictions_are_safe_in_a_spreadsheet(lm, tmp_path):
    task = cs.load_task([(f"=SUM({text})", label) for text, label in tiny.rows()])
    cs.evaluate(None, task, models=[lm], methods="uniform").write_predictions(tmp_path / "rows.csv")
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig") as file:
        assert {row["text"][:5] for row in csv.DictReader(file)} == {"'=SUM"}
