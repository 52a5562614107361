PYTHON ?= python3
BIN := .venv/bin
# Python compiles only the modules in use, which is a minute faster than pip compiling them all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs lowest

demo: .venv/.installed
	$(BIN)/kernwright demo --rows

test: .venv/.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in site/. A broken link fails it.
docs: .venv/.installed
	$(BIN)/mkdocs build

# The tests, on the lowest versions that pyproject.toml allows. EXCEPT names packages to leave at their usual
# version, and TESTS picks the tests: make lowest EXCEPT=torch TESTS=tests/cli
lowest:
	$(PYTHON) -m venv .venv-lowest
	$(PYTHON) .ci/lowest.py $(EXCEPT) > .venv-lowest/requirements.txt
	.venv-lowest/bin/pip install --quiet --no-compile --requirement .venv-lowest/requirements.txt --editable .
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest -q $(TESTS)

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[test,lint,docs]'
	touch $@
