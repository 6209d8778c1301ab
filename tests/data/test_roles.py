import random

import pytest
import tiny

import concept_select as cs
from concept_select.scorer import sample_pool
from concept_select.task import ROLES, text_key


def texts(rows):
    return {text_key(row.text) for row in rows}


@pytest.mark.parametrize("count", [20, 300, 6000])
def test_roles_are_apart_and_ignore_the_files_order(count):
    rows = tiny.rows(count)
    task = cs.load_task(rows + [(text.upper() + " ", label) for text, label in rows[::3]])
    choosing, held_back, audit = texts(task.fit + task.pool), texts(task.held_back), texts(task.audit)
    assert len(choosing | held_back | audit) == len(choosing) + len(held_back) + len(audit) == count
    assert task.test == task.audit and bool(texts(task.fit) & texts(task.pool)) == (count < 6000)
    shuffled = cs.load_task(random.Random(0).sample(rows, count))
    assert all(
        [text_key(row.text) for row in getattr(task, role)] == [row.text for row in getattr(shuffled, role)]
        for role in ROLES
    )


def test_r3_a_test_text_has_no_training_role():
    rows = tiny.rows()
    task = cs.load_task({"train": rows, "test": [("  " + text.upper(), label) for text, label in rows[:30]]})
    assert task.summary["overlap"] == len(task.test) == 30
    assert not texts(task.test) & texts(task.fit + task.pool + task.held_back + task.audit)


def test_r6_a_rare_label_is_in_the_pool_and_held_back():
    task = cs.load_task(tiny.rows(2985) + [(f"rare case {at}", "odd") for at in range(15)])
    for rows in (task.held_back, task.audit, *(sample_pool(task, 100, seed) for seed in range(5))):
        assert "odd" in {row.label for row in rows}


def test_no_candidate_is_nested_with_a_judging_row():
    task = cs.load_task([(f"{lead}film {at} is fine", "ab"[at % 2]) for at in range(100) for lead in ("", "i think ")])
    judging = [f" {row.text} " for row in task.held_back + task.audit]
    assert task.pool and task.summary["nested"]
    assert not any(f" {row.text} " in other or other in f" {row.text} " for row in task.pool for other in judging)


def test_conflicting_labels_take_the_commonest_and_a_tie_is_left_out():
    task = cs.load_task([("a b", "x"), ("a b", "y"), ("a b", "y"), ("c d", "x"), ("c d", "y"), ("e f", "x")])
    assert sorted((row.text, row.label) for row in task.fit) == [("a b", "y"), ("e f", "x")]
    assert (task.summary["rows"], task.summary["duplicates"], task.summary["conflicts"]) == (6, 3, 2)
