PYTHON ?= python3
BIN := .venv/bin

CONCEPTS ?= examples/concepts.txt

.PHONY: install demo explain test test-integration test-all lint docs openapi embeddings pins

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("uace needs Python 3.11: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/uace demo

# What an ImageNet ResNet-18 relies on in a folder of photographs. Through the environment, a path stays one word.
explain: export IMAGES := $(IMAGES)
explain: export CONCEPTS := $(CONCEPTS)
explain: $(if $(IMAGES),install)
	$(if $(IMAGES),,$(error Name a folder of photographs: make explain IMAGES=path/to/photos))
	$(BIN)/hf download timm/resnet18.a1_in1k config.json model.safetensors --local-dir uace-demo/resnet18 --quiet
	$(BIN)/uace explain --model uace-demo/resnet18 --dataset "$$IMAGES" --concepts "$$CONCEPTS" --html report.html $(FLAGS)

# Most tests wait on processes or use one core, so single-threaded runners are the quicker way. They start
# hundreds of processes, which should not each compile the source.
PYTEST := $(BIN)/python -m compileall -q uace service workers migrations && OMP_NUM_THREADS=1 $(BIN)/pytest --dist loadfile

test: install
	$(PYTEST) --numprocesses 2 -m "not integration" tests/commands tests/routes tests/unit

test-integration: install
	$(PYTEST) --numprocesses 3 -m integration --ignore tests/integration/test_cuda.py tests/integration tests/routes

test-all: test test-integration

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Write docs/reference from the code, and build the site in build/site.
docs: install
	$(BIN)/python -m tools.reference
	$(BIN)/mkdocs build

openapi: install
	$(BIN)/python -m tests.routes.test_openapi

embeddings: install
	$(BIN)/python -m uace.pipelines.explanation.embed_vocabulary

# Record what is installed, after upgrading something in .venv and running the tests.
pins:
	$(BIN)/pip freeze --exclude-editable > constraints.txt
