PYTHON ?= python3
OUT ?= runs/full
BIN := .venv/bin
INSTALLED := .venv/.installed
# Modules are compiled at their first import, and that has to last. Many containers set this.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint pytest browser-test benchmarks lab lock

run: $(INSTALLED)
	$(BIN)/topdown run --scale quick

test: $(INSTALLED)
	$(MAKE) --jobs 2 lint pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pytest: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Needs Chromium on the PATH.
browser-test: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[browser]'
	$(BIN)/pytest tests/browser_widget.py

# EnvPool takes 1 GB and has no such release for Python 3.15, so it gets an environment of its own.
benchmarks: $(INSTALLED)
	python3.14 -m venv .venv/envpool
	.venv/envpool/bin/pip install --quiet envpool==1.2.5
	$(BIN)/topdown run benchmarks --scale full --out $(OUT)

lab: $(INSTALLED)
	$(BIN)/jupyter lab notebooks

# Pins what .venv holds, less torch's build tag and GPU libraries, which differ by machine.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' | grep -Ev '^(nvidia|cuda|triton)' > requirements.lock

# Compiling every module of torch ahead would take longer than the download.
$(INSTALLED): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint requirements.lock --editable '.[dev]'
	touch $@
