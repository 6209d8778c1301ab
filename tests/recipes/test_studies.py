import sys
from itertools import product
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from concept_select.lm import loading
from recipes import ablations, checks, concept_map, selection, speed, study, tables, waits


@pytest.fixture
def one_run(model_folder):
    return ["--datasets", "ethos-r", "--picker", model_folder, "--readers", model_folder, "--seeds", "0"]


@pytest.mark.real_data
def test_speed_compares_equal_answers(quick):
    rows = quick(speed)
    exact = [row for row in rows if row["peer"].startswith("lm-eval") and row["precision"] == "float32"]
    assert len(exact) == 3 and all(row["cpu"] for row in rows) and "peft" in {row["peer"] for row in rows}
    assert all(float(row["most_nats_off"]) < 2e-3 for row in exact)


@pytest.mark.real_data
def test_selection_resumes(quick, tmp_path, monkeypatch, model_folder):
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
    rows = quick(selection, *arguments)
    assert {row["method"] for row in rows} == {"verified", "search", "best-of-n", "uniform"}
    monkeypatch.setattr(selection, "run", None)
    assert quick(selection, *arguments) == rows


def test_waits(quick):
    assert {row["through"] for row in quick(waits)} == {"command", "library"}


@pytest.mark.real_data
def test_checks(quick, monkeypatch, model_folder):
    monkeypatch.setitem(loading._HUB_IDS, "gpt2", model_folder)
    assert [row["check"] for row in quick(checks)] == [
        "baseline",
        "prefix",
        "precision",
        "precision",
    ]


@pytest.mark.real_data
def test_the_study_has_every_cell_and_resumes(quick, tmp_path, monkeypatch, model_folder):
    arguments = [
        "--datasets",
        "ethos-so",
        "ethos-r",
        "--seeds",
        "0",
        "--picker",
        model_folder,
        "--readers",
        model_folder,
    ]
    rows = quick(study, *arguments)
    assert [row["method"] for row in rows] == 2 * [*study.METHODS, "majority"]
    assert {row["format"] for row in rows} == {"paper"} and (tmp_path / "table.png").exists()
    assert [len(row["demonstrations"].split()) for row in rows] == 2 * [0, 0, 4, 4, 4, 0, 0]
    assert [row["cells"] for row in tables.read(tmp_path / "table-gains.csv")] == 5 * ["2"]
    monkeypatch.setattr(study, "run", None)
    assert quick(study, *arguments) == rows

    (concept,) = (tmp_path / "concepts").iterdir()
    monkeypatch.setattr(sys, "argv", ["recipe", "--concept", str(concept), "--out", "map"])
    concept_map.main()
    assert [row["dataset"] for row in tables.read(tmp_path / "map/words.csv")] == ["ethos-so", "ethos-r"]


@pytest.mark.real_data
def test_a_stopped_study_goes_on_from_its_last_method_and_summarises_whole_runs(quick, one_run, monkeypatch, tmp_path):
    run, asked = study.run, []

    def stopping(concept, task, seed, method, options):
        asked.append((seed, method))
        if asked[-1] == (1, "verified") and asked.count(asked[-1]) == 1:
            raise KeyboardInterrupt
        return run(concept, task, seed, method, options)

    monkeypatch.setattr(study, "run", stopping)
    monkeypatch.setattr(study, "draw", drawn := Mock(wraps=study.draw))
    with pytest.raises(KeyboardInterrupt):
        quick(study, *one_run, "1")
    gains = tables.read(tmp_path / "table-gains.csv")
    assert {row["cells"] for row in gains} == {"1"} and (tmp_path / "table.png").exists() and drawn.call_count == 1
    quick(study, *one_run)
    assert tables.read(tmp_path / "table-gains.csv") == gains
    rows = quick(study, *one_run, "1")
    assert [row["method"] for row in rows] == 2 * [*study.METHODS, "majority"]
    assert len(asked) == 2 * len(study.METHODS) + 1


@pytest.mark.real_data
def test_a_run_split_by_method_equals_the_whole_run(quick, one_run, tmp_path):
    whole, gains = quick(study, *one_run), tables.read(tmp_path / "table-gains.csv")
    for path in tmp_path.glob("table*"):
        path.unlink()
    quick(study, *one_run, "--journal", "other", "--methods", "prefix", "verified")
    assert not (tmp_path / "table-gains.csv").exists()
    split = quick(study, *one_run, "--journal", "other")
    assert sorted(map(str, split)) == sorted(map(str, whole))
    assert tables.read(tmp_path / "table-gains.csv") == gains


def test_a_seed_counts_once_it_has_every_set():
    cells = pd.DataFrame(product([0, 1], ["sst2", "fpb"], study.METHODS), columns=["seed", "dataset", "method"])
    assert [len(study.whole_seeds(cells[:done])) for done in (5, 6, 12, 18, 23, 24)] == [0, 6, 12, 12, 12, 24]


def test_the_studys_gains_pair_each_cell_with_uniform_on_its_own_reader():
    cells = [("small", "uniform", 0.5, 0.6), ("large", "uniform", 0.6, 0.8), ("large", "verified", 0.7, 1.0)]
    rows = [
        (model, method, "sst2", seed, each, each / 2)
        for model, method, *both in cells
        for seed, each in enumerate(both)
    ]
    found = study.gains(pd.DataFrame(rows, columns=["model", "method", "dataset", "seed", "accuracy", "macro_f1"]))
    assert list(found.index) == [("large", "verified")]
    assert list(found.iloc[0]) == pytest.approx([2, 15, 12.706 * 5, 7.5, 12.706 * 2.5], abs=0.01)


def test_like_tasks_lie_together_only_if_they_do():
    tokens = np.eye(4).repeat(2, 0)[:, None] + np.random.default_rng(0).normal(0, 1e-9, (8, 3, 4))
    assert concept_map.togetherness(tokens, [(0, 1), (2, 3), (4, 5)])["p"] == pytest.approx(1 / (7 * 5 * 3))
    assert concept_map.togetherness(tokens, [(1, 2), (3, 4), (5, 6)])["p"] == 1


@pytest.mark.real_data
def test_ablations(quick, model_folder):
    rows = quick(ablations, "--datasets", "fpb", "--picker", model_folder, "--reader", model_folder)
    assert len({(row["ablation"], row["value"]) for row in rows}) == 11
    assert {"random-tokens", "shuffled_labels"} < {row["method"] for row in rows}
