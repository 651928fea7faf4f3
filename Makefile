PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
COMMA := ,
# On WSL2 a card of any make is /dev/dxg, so NVIDIA's driver must be there too.
NVIDIA := $(or $(wildcard /dev/nvidia[0-9]*),$(and $(wildcard /dev/dxg),$(wildcard /usr/lib/wsl/lib/libcuda.so*)))
EXTRAS := export$(if $(NVIDIA),$(COMMA)cuda)
VOCAB_SIZE ?= 8192

# Passed through the environment, so that the shell never reads a path as code.
export CORPUS VOCAB_DIR VOCAB_SIZE FLAGS

.PHONY: install demo vocab benchmark test lint format docs

install: $(VENV)/.installed

demo: install
	@$(BIN)/python -m demo.run

vocab: install
	@test -n "$$CORPUS" -a -n "$$VOCAB_DIR" || { \
		echo "usage: make vocab CORPUS='text/*.txt' VOCAB_DIR=runs/vocab [VOCAB_SIZE=8192] [CASED=true] [FLAGS=...]" >&2; exit 2; }
	@set -f; $(BIN)/python -m vocab.build --corpus="$$CORPUS" --output_dir="$$VOCAB_DIR" --vocab_size="$$VOCAB_SIZE" \
		--cased=$(or $(CASED),false) $$FLAGS

benchmark: $(VENV)/.installed-dev
	@set -f; $(BIN)/python -m benchmarks.speed $${CORPUS:+--corpus="$$CORPUS"} $$FLAGS

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q --numprocesses=2 --dist=worksteal

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: install
	$(BIN)/python -m docs.flags > docs/flags.md

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Python 3.11 to 3.14 is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --use-pep517 --constraint constraints.txt --editable '.[dev]'
	sh deploy/restore_cuda.sh $(BIN)/python
	@touch $@
