"""Faults on a mock server, then a real server. Both listen on loopback."""

import os
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from mock_server import KEY

import concept_select as cs
from concept_select.prompts import Prompt
from concept_select.task import Row


def served(picks, task, **options):
    return cs.evaluate(picks, task, models=["openai:prod-bot"], methods="picked", **options)


def test_e1_a_server_that_ignores_echo_generates_and_refuses_channel(server, picks, task):
    result = served(picks, task).results[0]
    assert (result["rule"], result["accuracy"]) == ("generated", 1)
    with pytest.raises(cs.InputError, match=r"only generate.*--direction direct"):
        served(picks, task, format="{label}: {text}")
    with pytest.raises(cs.InputError, match="no scores"):
        cs.load_model("openai:prod-bot").loglikelihood([("a", " b")])
    server.fault = lambda body: (500, {"error": {"message": "Unsupported param: echo"}}) if "echo" in body else None
    assert served(picks, task).results[0] == result


def test_e2_replies_match_exactly_or_count_as_wrong(server):
    labels, replies = (
        ["refund", "refund_status", "billing"],
        ["Refund.", "refund_status", "not refund, billing", None, "<think>refund</think>billing"],
    )
    task = cs.load_task([(f"row {at}", labels[at % 3]) for at in range(30)], format="plain")
    task = replace(
        task, test=tuple(Row(at, str(at), label) for at, label in enumerate([*labels, "billing", "billing"]))
    )
    server.answer = lambda text: replies[int(text.split()[1])]
    table = cs.evaluate(None, task, models=["openai:prod-bot"], methods="zero-shot")
    assert [each["prediction"] for each in sorted(table.predictions, key=lambda each: each["row"])] == [
        "refund",
        "refund_status",
        None,
        None,
        "billing",
    ]
    assert (table.results[0]["accuracy"], table.results[0]["invalid"], table.results[0]["n"]) == (0.6, 2, 5)


def test_e3_faults_are_retried_a_bounded_number_of_times_and_nothing_is_asked_twice(server, picks, task, tmp_path):
    faults = [(500, {}), (429, {}), "drop"]
    server.fault = lambda _: faults.pop(0) if faults else None
    assert served(picks, task, test_size=2).results[0]["accuracy"] == 1 and not faults

    server.seen.clear()
    server.fault = lambda _: (500, {"error": {"message": f"bad key {KEY}"}}) if len(server.seen) > 10 else None
    with pytest.raises(cs.InputError, match="prod-bot failed") as failure:
        served(picks, task, work=cs.Work(tmp_path / "journal"))
    assert (
        KEY not in str(failure.value)
        and KEY.encode() not in (tmp_path / "journal").read_bytes()
        and len(server.seen) <= 10 + 4 * 5
    )
    answered = server.seen[1:7]
    server.seen, server.fault = [], lambda _: None
    assert served(picks, task, work=cs.Work(tmp_path / "journal")).results[0]["accuracy"] == 1
    assert not any(body in answered for body in server.seen)


def test_a_spent_quota_is_not_retried_and_a_reasoning_model_gets_its_own_options(server, picks, task):
    server.fault = lambda _: (429, {"error": {"code": "insufficient_quota"}})
    with pytest.raises(cs.InputError, match="insufficient_quota"):
        served(picks, task)
    assert len(server.seen) == 1
    server.fault = lambda body: (
        (400, {"error": {"message": "Use 'max_completion_tokens'"}})
        if {"max_tokens", "temperature"} & set(body)
        else None
    )
    assert served(picks, task).results[0]["accuracy"] == 1


@pytest.mark.parametrize("format", ["plain", "paper", "{label}: {text}"])
def test_e4_s3_served_scores_equal_local_ones(server, picks, task, lm, format):
    server.lm = lm
    task = replace(task, test=(*task.test[:6], Row(999, "café 日本", "good")))
    ours, theirs = (
        cs.evaluate(picks, task, models=[model], methods="picked", format=format) for model in (lm, "openai:prod-bot")
    )
    assert ours.results[0]["rule"] == theirs.results[0]["rule"]
    for first, second in zip(ours.predictions, theirs.predictions, strict=True):
        assert second["scores"] == pytest.approx(first["scores"], abs=2e-3)


def test_e5_dropped_demonstrations_are_reported(server, picks, task):
    assert not served(picks, task).notes
    server.context = 100
    assert "dropping demonstrations" in served(picks, task).notes[0]


def test_a_race_on_a_server_says_its_requests_first(server, concept, task, lm, capsys):
    picks = cs.pick(
        concept, task, model=lm, verify_with="openai:prod-bot", budget=30_000, audit=False, work=cs.Work(progress=True)
    )
    said = int(capsys.readouterr().err.split("about ")[1].split()[0].replace(",", ""))
    assert len(picks) == 4 and said / 2 < len(server.seen) < said * 1.3


def test_no_text_leaves_without_a_named_endpoint(picks, task, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with pytest.raises(cs.InputError, match="OPENAI_BASE_URL"):
        served(picks, task)


def test_a_real_server_answers_as_the_local_model_does(monkeypatch, tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    lm = cs.load_model(name)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
    line = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        name,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--dtype",
        "float32",
    ]
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(line, stdout=log, stderr=log, env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}) as process,
    ):
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if process.poll() is not None or not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.3)
            assert process.poll() is None, (tmp_path / "log").read_text()
            task = cs.load_task("demo", format="plain")
            picks = cs.pick(None, task, model=lm, method="best-of-n", k=6, budget=1000, audit=False)
            table = cs.evaluate(picks, task, models=[f"openai:{name}"], methods="picked", test_size=3)
            prompts = [
                picks.format.head(picks.rows)._replace(query=f"Text: {each['text']}\nLabel:")
                for each in table.predictions
            ]
            prompts.append(Prompt("Name a colour.", turns=True))
            options = {"limit": 6, "stop": "\n", "work": cs.Work()}
            assert cs.load_model(f"openai:{name}").generate(prompts, **options) == lm.generate(prompts, **options)
            assert table.results[0]["rule"] == "generated" and table.results[0]["invalid"] < 3
        finally:
            process.kill()
