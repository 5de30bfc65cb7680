PYTHON ?= $(shell command -v python$(shell cat .python-version) || echo python3)
# onnxruntime, and dm-tree for the benchmark peer Rejax, have no build for Python 3.15.
PYTHON_314 ?= python3.14
BIN := .venv/bin
PEERS := benchmarks/.peers
ONNXRUNTIME := .venv-onnxruntime
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --constraint envs/constraints.txt

.PHONY: quick study test test-unit test-slow test-slurm test-cluster-faults test-install test-onnxruntime
.PHONY: lint stages golden-summaries bench check-venv

quick: .venv/installed  ## a reduced study of both systems
	$(BIN)/snakemake -c all --configfile workflow/studies/quick.yaml
	@echo "Open results/quick/report.html"

study: .venv/installed  ## the study in config.yaml
	$(BIN)/snakemake -c all

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

test-unit: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal tests/unit

test-slow: .venv/installed-dev  ## the docs' examples, and other whole studies
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 -m slow

test-slurm: .venv/installed-dev  ## needs the packages in envs/slurm-packages.txt, and root
	$(BIN)/pytest -m slurm

test-cluster-faults: .venv/installed-dev  ## the same; these mostly wait
	$(BIN)/pytest -m cluster_faults -n 4

test-install: .venv/installed-dev  ## installs from a wheel and from git, into new environments
	$(BIN)/pytest -m install

test-onnxruntime: .venv/installed-dev $(ONNXRUNTIME)/installed  ## needs Python 3.14 as well
	$(BIN)/pytest -m onnxruntime

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/snakemake --lint

stages: .venv/installed-dev  ## after an edit of the simulation code; see docs/development.md
	PYTHONPATH=tests $(BIN)/python -m support.golden
	$(BIN)/python -c 'from maxent_robustness.study.cache.code import update_record; update_record()'

golden-summaries: .venv/installed-dev  ## after an intended change of a summary's numbers
	PYTHONPATH=tests $(BIN)/python -m support.golden --summaries

bench: .venv/installed-dev $(PEERS)/installed  ## Linux only; needs g++, OpenBLAS and Python 3.14
	$(BIN)/python benchmarks/compare_libraries.py $(PEERS)/bin/python
	$(BIN)/python benchmarks/interfaces.py
	$(BIN)/python benchmarks/user_equations.py
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/scaling.py

$(BIN)/python:
	@$(PYTHON) tools/check_toolchain.py --compiler
	$(PYTHON) -m venv .venv

check-venv: | $(BIN)/python
	@$(BIN)/python tools/check_toolchain.py

.venv/installed: pyproject.toml envs/constraints.txt | check-venv
	@$(BIN)/python tools/check_toolchain.py --compiler
	$(BIN)/python $(PIP_INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml envs/constraints.txt | check-venv
	@$(BIN)/python tools/check_toolchain.py --compiler
	$(BIN)/python $(PIP_INSTALL) --editable '.[dev]'
	touch $@ .venv/installed

$(ONNXRUNTIME)/installed: envs/onnxruntime.txt
	$(PYTHON_314) -m venv --clear $(ONNXRUNTIME)
	$(ONNXRUNTIME)/bin/python $(PIP_INSTALL) --requirement $<
	touch $@

$(PEERS)/installed: benchmarks/peers/requirements.txt
	$(PYTHON_314) -m venv --clear $(PEERS)
	$(PEERS)/bin/python $(PIP_INSTALL) --requirement $<
	$(PEERS)/bin/python $(PIP_INSTALL) --no-deps rltools==2.2.1  # for its C++ headers alone
	touch $@
