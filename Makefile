# ONNX Runtime has no build for a later Python than the one in .python-version.
VERSION := $(file < .python-version)
PYTHON ?= python$(VERSION)
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-fleet lint pins

demo: .venv/demo.installed
	$(BIN)/vocsense demo

# More workers than cores, as many tests wait on real daemons.
test: .venv/dev.installed
	$(BIN)/pytest -n 5 --dist loadfile --no-loadscope-reorder

test-fleet: .venv/dev.installed
	$(BIN)/pytest tests/fleet

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-%: .venv/dev.installed
	$(BIN)/python -m benchmarks.$*

pins: $(BIN)/uv
	$(BIN)/uv pip compile -q --upgrade pyproject.toml --extra dev --universal --python-version $(VERSION) \
		--no-header --no-annotate -o constraints.txt

.venv/demo.installed: EXTRAS := gateway,training
.venv/dev.installed: EXTRAS := dev
.venv/demo.installed .venv/dev.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -c constraints.txt -e '.[$(EXTRAS)]'
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv
