PYTHON ?= python3
BIN := .venv/bin
# Bytecode is compiled now, because the first run and the tests would import two to three times slower.
INSTALL := $(BIN)/uv pip install --python $(BIN)/python --compile-bytecode

# For make images. Give BASE to build on another image than the Dockerfile's, and IMAGE to name a registry.
IMAGE ?= regraft:$(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)-python
BUILD = docker build --file Dockerfiles/Dockerfile $(if $(BASE),--build-arg BASE=$(BASE)) $(BUILD_FLAGS)

.PHONY: demo test test-slow test-parity test-sweep test-families bench test-browser test-containers test-cloud images image-serve image-cpu image-gpu image-dataflow install lint terraform components constraints

demo: install
	$(BIN)/regraft demo

test: install
	$(BIN)/python -m pytest

# With HALF=1, it runs every other file, and the commit chooses which.
test-slow: install
	$(BIN)/python -m pytest -m 'slow and not (parity or sweep)' $(if $(HALF),--half --sample-seed "$$(git rev-parse HEAD)")

# With SAMPLE=N, these two run only N cases, which the commit chooses.
SAMPLED = $(if $(SAMPLE),--sample $(SAMPLE) --sample-seed "$$(git rev-parse HEAD)")

test-parity: install .venv-torch/.installed
	REGRAFT_TEST_HUB=1 $(BIN)/python -m pytest -m parity $(SAMPLED)

test-sweep: install
	$(BIN)/python -m pytest -m sweep $(SAMPLED)

test-families: install
	$(BIN)/python -m pytest -m sweep --dist load tests/backbones tests/inference/test_export.py

test-browser: install
	$(BIN)/python -m pytest --numprocesses 0 tests/browser

test-containers: install
	REGRAFT_TEST_HUB=1 $(BIN)/python -m pytest --numprocesses 0 tests/containers

test-cloud: install
	$(BIN)/python -m pytest --numprocesses 0 --confcutdir tests/cloud --capture no tests/cloud

# DATA holds the data sets of docs/performance.md. CASES names some, and may hold options too.
bench: install .venv-torch/.installed
	$(BIN)/python benchmarks/speed.py "$(or $(DATA),$(REGRAFT_TEST_DATA))" $(CASES)

.venv-torch/.installed: benchmarks/baselines/torch-requirements.txt | install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-torch
	$(BIN)/uv pip install --python .venv-torch/bin/python --compile-bytecode --quiet --requirements $<
	touch $@

images: image-serve image-cpu image-gpu

image-serve:
	$(BUILD) --target serve --tag $(IMAGE)-serve .

image-cpu:
	$(BUILD) --target runtime --tag $(IMAGE) .

image-gpu:
	$(BUILD) --target runtime --build-arg EXTRAS="dask dataflow export gpu mlflow" --tag $(IMAGE)-gpu .

image-dataflow:
	$(BUILD) --target dataflow --tag $(IMAGE)-dataflow .

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("Regraft needs Python 3.11 or later. Try: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(INSTALL) --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q regraft components pipelines
	touch $@

# mypy and import-linter cannot follow the three source folders into one package, so they check an installed copy.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(INSTALL) --quiet --no-deps --reinstall --target build/installed .
	cd build/installed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p regraft
	cd build/installed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache ../../benchmarks ../../tests/support/toy_task/signs
	cd build/installed && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache --no-logo

# Offline, with conda-forge's opentofu and terraform-provider-google in .tools.
terraform:
	.tools/bin/tofu -chdir=deploy/terraform fmt -check -diff
	copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && cp -r deploy pyproject.toml "$$copy" \
		&& mkdir -p "$$copy/plugins" && cp -rs "$$PWD/.tools/plugins/registry.terraform.io" "$$copy/plugins/registry.opentofu.org" \
		&& .tools/bin/tofu -chdir="$$copy/deploy/terraform" init -input=false -plugin-dir="$$copy/plugins" >/dev/null \
		&& .tools/bin/tofu -chdir="$$copy/deploy/terraform" validate

components: install
	$(BIN)/python -m regraft.components._generate

constraints: install
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt
