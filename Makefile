PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The public models and data that the benchmarks use; docs/performance.md lists them.
SHARED ?= ../shared
QUANTIZER := .tools/ai-edge-quantizer
HOST_TESTS ?= tests/hosts
LONG_TESTS := tests/public_models tests/pipeline/tasks/test_public_references.py tests/test_manual.py \
	tests/pipeline/cluster tests/pipeline/quantization tests/pipeline/profiling tests/pipeline/test_example_jobs.py \
	tests/released
ARM := .tools/arm
LOWEST := .tools/lowest
BESIDE := .tools/beside
QUICK_TESTS := tests/pipeline/data tests/pipeline/job tests/pipeline/metrics tests/pipeline/cli/test_run.py \
	tests/pipeline/results/test_integrity.py tests/pipeline/tasks/test_other_tasks.py tests/released \
	tests/interpreter/formats tests/interpreter/backends/native/test_fusion.py \
	tests/pipeline/cluster/test_embedded.py tests/pipeline/tasks/test_generation.py

.PHONY: demo test test-long test-arm test-lowest test-beside test-quantizer cluster-test lint docs bench

demo: $(VENV)/.product
	$(BIN)/circleval run jobs/digits_compare.toml --overwrite

test: $(VENV)/.development
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadgroup $(addprefix --ignore=,$(LONG_TESTS))

# The slow tests: the manual, published models, stored folders, the quantizer, and Ray with an S3 server on loopback.
test-long: $(VENV)/.development
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadgroup $(LONG_TESTS)

# LiteRT's ARM build and our NEON code, under QEMU. It needs Debian 12 with qemu-user.
test-arm: $(VENV)/.development $(ARM)/python
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 tests/arm

$(ARM)/python: .ci/build-arm-python | $(VENV)/.development
	.ci/build-arm-python $(ARM)

# Separate hosts and a bad network, in namespaces. It needs root, and skips without.
cluster-test: $(VENV)/.development
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -v $(HOST_TESTS)

# The test tools come second, under constraints, so that they are recent and cannot lift a version of ours.
test-lowest: $(VENV)/.development
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --requirements pyproject.toml \
		--extra audio --extra hdf5 --extra text
	$(BIN)/uv pip freeze --quiet --python $(LOWEST) > $(LOWEST)/constraints.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraints $(LOWEST)/constraints.txt \
		--requirements pyproject.toml --extra test
	OPENBLAS_NUM_THREADS=1 $(LOWEST)/bin/python -m pytest -q -n 2 --dist loadgroup $(QUICK_TESTS)

# One environment holds the exporter and circleval. lm-eval comes second, as it needs a newer typing-extensions than
# one of the exporter's dependencies asks for.
test-beside: $(VENV)/.development
	$(BIN)/python -m venv --clear $(BESIDE)
	$(BESIDE)/bin/python -m pip install --quiet torch==2.13.0 litert-torch==0.10.0 transformers accelerate pytest hypothesis \
		--editable '.[litert,text,audio]'
	$(BESIDE)/bin/python -m pip install --quiet --no-warn-conflicts --editable '.[harness]'
	$(BESIDE)/bin/python -m pytest -q tests/beside/test_beside_the_exporter.py tests/pipeline/data/test_text.py

# Every scheme on every public float model and conformance case, on each target's runtime.
test-quantizer: $(VENV)/.development
	CIRCLEVAL_TEST_QUANTIZER=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 tests/public_models/test_quantizing.py

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The manual as a site, in site/. A broken link fails it.
docs: $(VENV)/.development
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.development
	$(BIN)/python -m pip install --quiet --no-deps openvino  # its one other dependency sends telemetry
	$(BIN)/python -m benchmarks.kernels $(SHARED)/models --seconds 0.5 $(if $(MINILM),--minilm $(MINILM)) $(if $(LARGE),--large $(LARGE))
	$(if $(LARGE),$(BIN)/python -m benchmarks.memory $(LARGE)/*.tflite)
	$(BIN)/python -m benchmarks.streams $(SHARED)/models
	$(BIN)/python -m benchmarks.steady $(SHARED)/models
	$(BIN)/python -m benchmarks.pipeline $(SHARED) $(if $(LARGE),--large $(wildcard $(LARGE)/distil*.tflite))
	$(BIN)/python -m benchmarks.stages $(SHARED) $(if $(YOLO),--yolo $(YOLO))
	$(if $(BUNDLE),$(BIN)/python -m benchmarks.generation $(BUNDLE))
	$(BIN)/python -m benchmarks.detection
	$(BIN)/python -m benchmarks.early_stop $(SHARED)
	$(BIN)/python -m benchmarks.growth "$$(mktemp -d)"
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(QUANTIZER)
	$(BIN)/uv pip install --quiet --python $(QUANTIZER) ai-edge-quantizer==0.10.0
	$(BIN)/python -m benchmarks.quantization $(SHARED) --peer $(QUANTIZER)/bin/python $(if $(IMAGENET),--imagenet $(IMAGENET)) \
		$(if $(and $(LARGE),$(WIKITEXT)),--language $(LARGE)/distilgpt2_f32.tflite $(WIKITEXT))

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.development: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.product
