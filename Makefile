PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
RUN := runs/embeddings-demo

.PHONY: demo test test-cluster lint docs install

demo: install
	$(BIN)/python -m bidaf.search run search_spaces/embeddings.yaml --demo
	$(BIN)/python -m analysis ensemble $(RUN) --out models/demo --method top --size 3 --force
	$(BIN)/python -m analysis curves $(RUN) --out $(RUN)/curves.png
	$(BIN)/python -m analysis report $(RUN) --out $(RUN)/report.html

test: install
	$(BIN)/python -m bidaf.build_gensim
	$(BIN)/python -m pytest --numprocesses 2

# Requires root, and Debian's slurm-wlm, munge, openssh-server, rsync and tmux.
test-cluster: install
	$(BIN)/python -m pytest -m cluster tests/cluster

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: install
	$(BIN)/python docs/generate.py

install: .venv/installed

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

# TORCH_INDEX selects another package index for torch, such as the one with its small CPU build.
.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/pip install --quiet $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) $(shell grep '^torch==' constraints.txt)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
