import sys

import pytest

from concept_select.lm import loading
from recipes import checks, selection, speed, tables, waits


def quick(recipe, folder, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["recipe", "--quick", "--out", str(folder / "table.csv"), *arguments])
    recipe.main()
    return tables.read(folder / "table.csv")


@pytest.mark.real_data
def test_speed_compares_equal_answers(tmp_path, monkeypatch):
    rows = quick(speed, tmp_path, monkeypatch)
    exact = [row for row in rows if row["peer"].startswith("lm-eval") and row["precision"] == "float32"]
    assert len(exact) >= 3 and all(row["cpu"] for row in rows) and "peft" in {row["peer"] for row in rows}
    assert all(float(row["most_nats_off"]) < 2e-3 for row in exact)


@pytest.mark.real_data
def test_selection_resumes(tmp_path, monkeypatch, model_folder):
    arguments = [
        "--datasets",
        "fpb",
        "--seeds",
        "0",
        "--picker",
        model_folder,
        "--reader",
        "distilgpt2",
        "--journal",
        str(tmp_path),
    ]
    rows = quick(selection, tmp_path, monkeypatch, *arguments)
    assert {row["method"] for row in rows} == {"verified", "search", "best-of-n", "uniform"}
    monkeypatch.setattr(selection, "run", None)
    assert quick(selection, tmp_path, monkeypatch, *arguments) == rows


def test_waits(tmp_path, monkeypatch):
    assert {row["through"] for row in quick(waits, tmp_path, monkeypatch)} == {"command", "library"}


@pytest.mark.real_data
def test_checks(tmp_path, monkeypatch, model_folder):
    monkeypatch.setitem(loading._HUB_IDS, "gpt2", model_folder)
    assert [row["check"] for row in quick(checks, tmp_path, monkeypatch)] == [
        "baseline",
        "prefix",
        "precision",
        "precision",
    ]
