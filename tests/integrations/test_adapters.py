"""Each adapter against its real library, on texts that look like templates."""

from dataclasses import replace

import dspy
import inspect_ai
import numpy as np
import pytest
import tiny
from dspy.utils import DummyLM
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate
from langchain_core.prompts import (
    ChatPromptTemplate,
    FewShotChatMessagePromptTemplate,
    FewShotPromptTemplate,
    PromptTemplate,
)
from sklearn.model_selection import cross_val_score

import concept_select as cs
from concept_select.integrations.dspy import ConceptSelect
from concept_select.integrations.inspect import few_shot
from concept_select.integrations.langchain import ConceptExampleSelector, chat_template, prompt_template
from concept_select.integrations.sklearn import ConceptSelectClassifier

QUERY = "a {query} with {{braces}}"


def test_langchain(awkward, picks):
    selector, other = (ConceptExampleSelector(each, escape_braces=True) for each in (awkward, picks))
    other.add_example({"text": "more", "label": "good"})
    example = PromptTemplate.from_template("Text: {text}\nCategory: {label}")
    template = FewShotPromptTemplate(
        example_selector=selector,
        example_prompt=example,
        prefix=awkward.format.instruction,
        suffix="Text: {text}\nCategory:",
        input_variables=["text"],
    )
    assert template.format(text=QUERY) == prompt_template(awkward).format(text=QUERY) == awkward.prompt(QUERY)
    expected = [each["content"] for each in awkward.messages(QUERY)]
    assert [each.content for each in chat_template(awkward).format_messages(text=QUERY)] == expected
    turns = ChatPromptTemplate([("human", "Text: {text}\nCategory:"), ("ai", "{label}")])
    chat = FewShotChatMessagePromptTemplate(
        example_selector=ConceptExampleSelector(awkward, escape_braces=False), example_prompt=turns
    )
    assert [each.content for each in chat.format_messages()] == expected[1:-1]


def test_dspy(awkward, picks, lm):
    student = dspy.ChainOfThought("ticket -> team")
    first, second = (ConceptSelect(each).compile(student) for each in (awkward, picks))
    reader = DummyLM([{"plan": "so", "team": "good"}])
    with dspy.context(lm=reader):
        first(ticket=QUERY)
    sent = "".join(message["content"] for message in reader.history[-1]["messages"])
    assert sent.index(awkward.rows[0].text) < sent.index(awkward.rows[1].text) < sent.index(QUERY)
    assert not student.predictors()[0].demos and [demo.ticket for demo in second.predictors()[0].demos] == [
        each.text for each in picks
    ]
    trainset = [dspy.Example(ticket=text, team=label) for text, label in tiny.rows(30)]
    assert (
        len(
            ConceptSelect(model=lm, k=3, steps=1, budget=2000).compile(student, trainset=trainset).predictors()[0].demos
        )
        == 3
    )
    with pytest.raises(cs.InputError, match="No demonstration was placed"):
        ConceptSelect(picks, input_field="nosuch").compile(student)


def test_inspect(awkward, picks, tmp_path):
    picks.save(tmp_path / "picks.json")
    reply = ModelOutput.from_content("mockllm/model", "good").model_copy(update={"usage": ModelUsage()})
    for given, expected in ((awkward, awkward), (str(tmp_path / "picks.json"), picks)):
        task = inspect_ai.Task([Sample(QUERY, target="good")], solver=[few_shot(given), generate()])
        (log,) = inspect_ai.eval(
            task,
            model=get_model("mockllm/model", custom_outputs=[reply], memoize=False),
            log_dir=str(tmp_path / "logs"),
            display="none",
        )
        assert [
            {"role": each.role, "content": each.text} for each in log.samples[0].messages[:-1]
        ] == expected.messages(QUERY)


@pytest.mark.parametrize(
    "adapter", [prompt_template, few_shot, lambda picks: ConceptSelect(picks).compile(dspy.Predict("a -> b"))]
)
def test_an_adapter_with_nothing_to_place_says_so(picks, adapter):
    with pytest.raises(cs.InputError, match="no demonstration"):
        adapter(replace(picks, demonstrations=()))


def test_scikit_learn(model_folder):
    texts, labels = zip(*tiny.rows(40), strict=True)
    ids = np.array([7 if label == "good" else 3 for label in labels])
    classifier = ConceptSelectClassifier(
        model_folder, k=2, options={"steps": 1, "budget": 2000, "labels": ["bad", "good"]}
    )
    assert np.isfinite(
        cross_val_score(classifier, list(texts), ids, cv=2, scoring="roc_auc", error_score="raise")
    ).all()
    classifier.fit(texts, ids)
    expected = np.exp(
        [tiny.plain_text(classifier.lm_, classifier.picks_.prompt(QUERY), word) for word in (" bad", " good")]
    )
    np.testing.assert_allclose(classifier.predict_proba([QUERY])[0], expected / expected.sum(), atol=1e-3)
    assert classifier.predict([QUERY]).tolist() == [[3, 7][expected.argmax()]]
