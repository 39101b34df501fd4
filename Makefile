PYTHON ?= python3
BIN := .venv/bin

# The extras get an environment of their own, so that `make test` never has torch.
ALL := .venv-all/bin
INSTALL := -m pip install --quiet --no-compile --constraint constraints.txt

.PHONY: demo test test-all

define checks
	$(1)/ruff check .
	$(1)/ruff format --check .
	$(1)/mypy $(2)
	$(1)/lint-imports
	$(1)/pytest -q -rs -n auto $(3)
endef

demo: .venv/installed
	$(BIN)/coachable demo

test: .venv/installed-dev
	$(call checks,$(BIN),,-m "not slow")

test-all: .venv-all/installed
	$(call checks,$(ALL),src $(wildcard src/coachable/deep/*.py src/coachable/deep/*/*.py))

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable ".[dev,cluster]"
	touch $@ .venv/installed

.venv-all/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-all
	$(ALL)/python $(INSTALL) --editable ".[dev,cluster,deep]"
	touch $@
