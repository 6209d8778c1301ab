"""Runs each page's Python blocks and `concept-select` commands in order, with a tiny model under every name."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import tiny

from concept_select.data.loading import DEMO
from concept_select.lm import loading

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, server, command, model_folder, monkeypatch):
    text = page.read_text(encoding="utf-8")
    assert all((page.parent / link).exists() for link in re.findall(r"\]\((?!http)([^)#]+)", text))
    monkeypatch.setattr(
        loading, "_HUB_IDS", dict.fromkeys([*loading._HUB_IDS, "HuggingFaceTB/SmolLM2-135M-Instruct"], model_folder)
    )
    monkeypatch.setenv("CONCEPT_SELECT_DATA", ".")
    shutil.copy(DEMO, "tickets.csv")
    Path("today.csv").write_text("text,label\nWhere is it?,delivery\n")
    Path("sst2").mkdir()
    rows = [json.dumps({"sentence": text, "label": int(label == "good")}) + "\n" for text, label in tiny.rows(80)]
    Path("sst2/train.jsonl").write_text("".join(rows[:60]))
    Path("sst2/test.jsonl").write_text("".join(rows[60:]))
    names = {}
    for language, block in BLOCK.findall(text):
        if language == "python":
            exec(block, names)
        for line in re.findall(r"^concept-select (.*)", block.replace("\\\n", ""), re.MULTILINE):
            outcome = command("", *shlex.split(line, comments=True))
            assert outcome.status == 0 and outcome.out, (line, outcome.err)
