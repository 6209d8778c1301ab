import pytest
import tiny

import concept_select as cs

AWKWARD = "=1+1 {x} {{y}} {% if z %} <script>alert(1)</script> \x1b[31m [bold]hi[/bold] $a^$"


@pytest.fixture(scope="session")
def awkward_task():
    return cs.load_task([(f"{AWKWARD} {text}", label) for text, label in tiny.rows(40)], format="listed")


@pytest.fixture(scope="session")
def awkward(awkward_task, lm):
    return cs.select(awkward_task, model=lm, k=2, steps=2, method="concept")
