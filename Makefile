PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
VERSION ?= v1

.PHONY: train test test-all soak docs lint bench bench-all

train: $(VENV)/.base
	$(BIN)/law run TrainModel --version $(VERSION)

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not slow and not soak"

test-all: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not soak"

soak: $(VENV)/.dev
	$(BIN)/pytest -m soak
	TFPIPE_EXAMPLES=2000 $(BIN)/pytest tests/test_reference.py

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# tensorflow-io needs an older TensorFlow, and so an environment of its own.
bench: $(VENV)/.bench $(VENV)-tfio/.tfio
	$(BIN)/python -m benchmarks --tfio-python $(VENV)-tfio/bin/python $(ARGS)

bench-all: $(VENV)/.bench $(VENV)-tfio/.tfio
	$(MAKE) bench ARGS="--all --rounds 3"
	$(BIN)/python -m benchmarks.checkpoints
	$(BIN)/python -m benchmarks.step
	$(BIN)/python -m benchmarks.models
	$(BIN)/python -m benchmarks.routing
	$(BIN)/python -m benchmarks.embeddings
	$(BIN)/python -m benchmarks.workers
	$(BIN)/python -m benchmarks.coverage
	$(BIN)/python -m benchmarks.regression
	$(BIN)/python -m benchmarks.reweighting
	$(BIN)/python -m benchmarks.decorrelation
	$(BIN)/python -m benchmarks.tuning

$(VENV)/.base: setup.cfg setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install --quiet --editable ".[dev,docs,corrections,root,onnx,notebooks,text,tune,xrootd,zarr]"
	# Its metadata refuse Python 3.11, and pin the versions of its own sandbox.
	$(BIN)/pip install --quiet --no-deps --ignore-requires-python columnflow==0.3.1
	touch $@

$(VENV)/.bench: $(VENV)/.base
	$(BIN)/pip install --quiet --editable ".[bench,onnx,root,tune]"
	touch $@

$(VENV)-tfio/.tfio: setup.cfg
	$(PYTHON) -m venv $(VENV)-tfio
	$(VENV)-tfio/bin/pip install --quiet --editable ".[tfio,dev,root]" "tensorflow==2.16.*"
	touch $@

# The tools of the tests come last and may be new. So may XRootD, whose oldest release has no wheel.
$(VENV)-oldest/.oldest: $(VENV)/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)-oldest
	$(BIN)/uv pip install --quiet --python $(VENV)-oldest --resolution lowest-direct \
		--editable ".[corrections,onnx,root,text,tfio,tune,zarr]"
	$(BIN)/uv pip freeze --quiet --python $(VENV)-oldest --exclude-editable > $(VENV)-oldest/pins.txt
	$(BIN)/uv pip install --quiet --python $(VENV)-oldest --constraint $(VENV)-oldest/pins.txt \
		--editable ".[dev,xrootd]"
	touch $@
