BIN := .venv/bin
UV := $(or $(shell command -v uv),.uv/bin/uv)
# The tests already use every core, one process each.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal

.PHONY: setup demo test validate bench notebooks

setup: .venv/installed

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/python -m pip install --quiet uv

# uv finds, or downloads, the interpreter that .python-version names.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

.venv/installed: pyproject.toml .venv/pyvenv.cfg | $(UV)
	$(UV) pip install --quiet --compile-bytecode --python .venv --editable ".[dask]" --group dev
	touch $@

demo: setup
	$(BIN)/python scripts/demo.py

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(PYTEST)

notebooks: setup
	$(BIN)/python scripts/run_notebooks.py

validate: setup
	$(PYTEST) -m slow
	$(BIN)/python validation/run.py $(ONLY)

bench: setup
	$(UV) pip install --quiet --python .venv --group bench
	$(BIN)/python benchmarks/run.py $(ONLY)
