# Each target does its own set-up. All it needs is Python 3.11 or later.

VENV ?= .venv
WORKERS ?= 4
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)

BIN := $(abspath $(VENV))/bin
RUN := PATH="$(BIN):$$PATH"
INSTALL := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check
UV := "$(BIN)/uv" --quiet
# Without bytecode, each process that a test starts would compile its libraries anew.
UV_INSTALL := $(UV) pip install --compile-bytecode --editable . --group dev
PYTEST := python -m pytest -q -n $(WORKERS) --dist worksteal

# The tests that other versions bear on.
ANY_VERSION := tests/worker tests/reader tests/origins tests/transactions tests/codec
lowest_TESTS := $(ANY_VERSION) tests/store tests/access tests/queries tests/config tests/test_rotation.py \
	tests/policy/test_calendar.py tests/cli/test_output.py tests/monitor/test_page.py
newest_TESTS := $(ANY_VERSION) tests/functions $(wildcard tests/test_keys*.py)

.PHONY: help demo test test-lowest test-newest pins lint drill bench redis

help:
	@echo "make demo          a shop under traffic, with warmer beside plain cache-aside"
	@echo "make test          the tests"
	@echo "make test-lowest   some of them, on the lowest declared version of every library"
	@echo "make test-newest   some of them, on the newest Python"
	@echo "make pins          whether an app that pins older libraries can install warmer"
	@echo "make lint          style, types and layers"
	@echo "make drill         faults injected under load: target against measured"
	@echo "make bench         speed beside other caches"

demo: $(VENV)/.base redis
	@$(RUN) python -m tasks.demo $(ARGS)

test: $(VENV)/.group-dev
	@scripts/system-packages redis openssl ps
	@$(RUN) $(PYTEST) $(ARGS)

test-lowest test-newest: test-%: $(VENV)/%/.ready
	@scripts/system-packages redis openssl ps
	@echo "Testing on $$("$(<D)/bin/python" --version), with the $* libraries"
	@PATH="$(abspath $(<D))/bin:$$PATH" $(PYTEST) $(or $(ARGS),$($*_TESTS))

pins: $(VENV)/.group-versions
	@for pins in "sqlalchemy<2.1" "redis<8" "celery<5.7" "celery[redis]<5.7" "sqlalchemy<2.1 redis<8 celery<5.7"; do \
		echo "Resolving warmer beside $$pins"; \
		echo "$$pins" | tr " " "\n" | $(UV) pip compile pyproject.toml - --all-extras --python "$(BIN)/python" \
			>/dev/null || exit 1; \
	done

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

# Only warmer's own requirements are held down. They are resolved apart from the test tools, which would lift them.
$(VENV)/lowest/.ready: $(VENV)/.group-versions
	@$(UV) venv --clear --python 3.11 "$(@D)"
	@$(UV) pip compile pyproject.toml --all-extras --resolution lowest-direct --no-deps --no-annotate --no-header \
		--python "$(@D)" --output-file "$(@D)/lowest.txt"
	@$(UV_INSTALL) --python "$(@D)" --constraints "$(@D)/lowest.txt"
	@echo "Installed" $$(cat "$(@D)/lowest.txt")
	@touch $@

$(VENV)/newest/.ready: $(VENV)/.group-versions
	@python=$$(scripts/newest-python "$(abspath $(VENV))/conda") && $(UV) venv --clear --python "$$python" "$(@D)"
	@$(UV_INSTALL) --python "$(@D)"
	@touch $@
