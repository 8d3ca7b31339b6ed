# Each target does its own set-up. All it needs is Python 3.11 or later.

VENV ?= .venv
WORKERS ?= 4
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)

BIN := $(abspath $(VENV))/bin
RUN := PATH="$(BIN):$$PATH"
INSTALL := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check

.PHONY: help demo test lint drill bench redis

help:
	@echo "make demo    a shop under traffic, with warmer beside plain cache-aside"
	@echo "make test    the tests"
	@echo "make lint    style, types and layers"
	@echo "make drill   faults injected under load: target against measured"
	@echo "make bench   speed beside other caches"

demo: $(VENV)/.base redis
	@$(RUN) python -m tasks.demo $(ARGS)

test: $(VENV)/.group-dev
	@scripts/system-packages redis openssl ps
	@$(RUN) python -m pytest -q -n $(WORKERS) --dist worksteal $(ARGS)

lint: $(VENV)/.group-dev
	@$(RUN) ruff check .
	@$(RUN) ruff format --check .
	@$(RUN) mypy warmer tasks
	@$(RUN) lint-imports --no-cache

drill: $(VENV)/.group-drill
	@scripts/system-packages redis postgresql
	@$(RUN) python -m drills $(ARGS)

bench: $(VENV)/.group-bench
	@scripts/system-packages redis postgresql
	@$(RUN) python -m benchmarks $(ARGS)

redis:
	@scripts/system-packages redis

$(VENV)/.base: pyproject.toml
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later is needed (or name yours: make PYTHON=...)"; exit 1; }
	@echo "Installing warmer into $(VENV)"
	@"$(PYTHON)" -m venv "$(VENV)"
	@$(INSTALL) "pip>=25.1"
	@$(INSTALL) --editable .
	@touch $@

$(VENV)/.group-%: $(VENV)/.base
	@echo "Installing the $* tools"
	@$(INSTALL) --editable . --group $*
	@touch $@
