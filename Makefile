PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# Only what is imported is compiled, and then it must be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help install frameworks up test lint format simulation faults compose-check surface reference stored-format bench constraints clean

help: ## List these targets
	@awk -F ':.*## ' 'NF == 2 {printf "make %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(VENV)/.dev ## Install Fairgrant and the development tools into .venv

frameworks: | $(BIN)/pip ## Install as above, with PyTorch, XGBoost, scikit-learn and Snakemake, for their tests
	$(INSTALL) --editable '.[dev,frameworks]'
	@touch $(VENV)/.dev $(VENV)/.installed

up: $(VENV)/.installed ## Start a server and a local agent; ARGS goes to `fairgrant up`
	$(BIN)/fairgrant up $(ARGS)

test: $(VENV)/.dev ## Run the tests; ARGS goes to pytest
	$(BIN)/python -m pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.dev ## Check style, types and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev ## Mend what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

simulation: $(VENV)/.dev ## Check the promises under simulated faults; ARGS="--seeds 10000" plays more
	$(BIN)/python -m tests.simulation $(ARGS)

faults: $(VENV)/.dev ## Run 20,000 tasks through 50 real faults, on SQLite and on PostgreSQL
	$(BIN)/python -m tests.faults sqlite $(ARGS)
	$(BIN)/python -m tests.faults postgresql $(ARGS)

compose-check: $(VENV)/.dev ## Build and run docker-compose.yml, through restarts, scaling and `down`
	$(BIN)/python -m pytest --exitfirst --verbose tests/compose/check.py $(ARGS)

surface: $(VENV)/.dev ## Record additions to REST, the command line and the Python API
	$(BIN)/python -m tests.compatibility surface $(ARGS)

reference: $(VENV)/.dev ## Remake docs/reference from the code
	$(BIN)/python -m docs.generate

stored-format: $(VENV)/.dev ## Record a cluster in the present format, for later versions to open
	$(BIN)/python -m tests.compatibility format $(ARGS)
	$(BIN)/python -m pytest --quiet tests/compatibility/test_formats.py

bench: $(VENV)/.installed ## Run the benchmarks; ARGS picks some
	$(BIN)/python -m benchmarks $(ARGS)

constraints: ## Pin every dependency at its newest version
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/python -m pip install --quiet --no-compile --editable '.[dev]'
	{ echo '# The tested versions. `make constraints` renews them.'; \
	  build/pins/bin/python -m pip list --format freeze --exclude-editable --exclude pip --exclude setuptools; \
	} > constraints.txt
	rm -r build/pins

clean: ## Remove .venv, build products and caches
	rm -rf .venv build dist *.egg-info .*_cache .hypothesis

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Fairgrant needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[postgres]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.installed
