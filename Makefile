# Each target sets itself up in .venv. `demo` installs no PyTorch.
PINNED_PYTHON := python$(shell cat .python-version)
PYTHON ?= $(shell $(PINNED_PYTHON) --version >/dev/null 2>&1 && echo $(PINNED_PYTHON) || echo python3)
BIN := .venv/bin
# The stamps name the interpreter's version, so that another PYTHON creates .venv again.
VERSION := $(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_python_version())")
CORE := .venv/.core-$(VERSION)
DEV := .venv/.dev-$(VERSION)

.PHONY: demo test lint bench peers docs site check-installs

demo: $(CORE)
	$(BIN)/asteroid-dodge evaluate
	$(BIN)/asteroid-dodge record flat hrl-compact tuned --out demo.gif --steps 150 --overwrite
	rm -rf .venv/demo-hierarchy
	$(BIN)/asteroid-dodge train hrl-compact --fast --out .venv/demo-hierarchy
	$(BIN)/asteroid-dodge evaluate .venv/demo-hierarchy

# Compiled code checks its bounds here, and only here. Tests often wait, so three processes suit even two cores.
test: lint
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -n 3 --dist worksteal

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(DEV)
	$(BIN)/python -m benchmarks $(ARGS)

peers: $(DEV)
	$(BIN)/python -m pip install --quiet --group peers

docs: $(DEV)
	$(BIN)/python -m scripts.update_docs

# It runs the tutorial, to show its results. Any warning is an error.
site: $(DEV)
	$(BIN)/sphinx-build --quiet --fail-on-warning --doctree-dir build/doctrees docs build/site
	@echo Open build/site/index.html

check-installs: $(DEV)
	$(BIN)/python -m scripts.check_installs

$(CORE): pyproject.toml
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(DEV): $(CORE)
	$(BIN)/python -m pip install --quiet --editable ".[train,dask,jax]" --group dev
	@# gymnax holds Gymnasium back, and we test the newest.
	$(BIN)/python -m pip install --quiet --no-warn-conflicts --upgrade gymnasium
	touch $@
