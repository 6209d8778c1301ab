import json
import os
import sys
import threading
from dataclasses import dataclass
from http.server import ThreadingHTTPServer

import pytest
import tiny
from mock_server import KEY, Mock

import concept_select as cs
from concept_select import cli


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not os.environ.get("CONCEPT_SELECT_DATA"):
        pytest.skip("CONCEPT_SELECT_DATA is not set")


@pytest.fixture(scope="session")
def lm():
    return cs.load_model(tiny.model(), tiny.tokenizer(), fast="float32")


@pytest.fixture(scope="session")
def gpt2():
    return cs.load_model("gpt2")


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny"
    tiny.model().save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def task():
    return cs.load_task(tiny.rows(), format="plain")


@pytest.fixture(scope="session")
def concept(task, lm):
    return cs.learn(task, model=lm, steps=10)


@pytest.fixture(scope="session")
def picks(concept, task, lm):
    return cs.pick(concept, task, model=lm, budget=8000)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        assert self.status != 0 and self.out == ""
        assert len(self.err.strip().splitlines()) == 1 and all(word in self.err for word in words), self.err


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, from an empty directory that holds rows.csv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in tiny.rows()))

    def run(line, *more):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["concept-select", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return Outcome(stopped.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as mock:
        mock.seen, mock.lm, mock.context, mock.fault = [], None, 10**9, lambda _: None
        mock.answer = lambda text: "good" if any(word in text for word in tiny.WORDS["good"].split()) else "bad"
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{mock.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield mock
        mock.shutdown()
