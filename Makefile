PYTHON ?= python3
BIN := .venv/bin

# The Hub's client gives this wait to epoll while it connects, and epoll overflows past 24 days.
ifeq ($(shell [ "$${HF_HUB_ETAG_TIMEOUT:-0}" -gt 86400 ] && echo long),long)
export HF_HUB_ETAG_TIMEOUT := 86400
endif

.PHONY: demo test lint

demo: .venv/.installed
	$(BIN)/concept-select pipeline --dataset demo --model gpt2 --learn-budget 5000 --budget 30000

test: .venv/.installed-dev
	$(BIN)/pytest -q

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/.installed
