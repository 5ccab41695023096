# Each target sets up what it needs. Only the Python of .python-version is assumed.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint stubs lock

demo: .venv/cpu.installed
	$(BIN)/ringserve demo

test: lint
	$(BIN)/python tests/support/compile_kernels.py
	$(BIN)/pytest -n 2 --dist loadfile --durations 10 -q

lint: .venv/all.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/cpu.installed: EXTRAS := cpu
.venv/all.installed: EXTRAS := cpu,train,files,dev
.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q --no-compile --disable-pip-version-check -c constraints.txt -e ".[$(EXTRAS)]"
	touch $@

# This generator's version sets the oldest protobuf that a client may have. It needs Python 3.12.
stubs:
	PYENV_VERSION=3.12 python3.12 -m venv .cache/protoc
	.cache/protoc/bin/pip install -q grpcio-tools==1.62.3 mypy-protobuf==3.6.0
	PATH=.cache/protoc/bin:$$PATH python -m grpc_tools.protoc -Iproto --python_out=proto \
		--mypy_out=proto proto/ringserve/*/*.proto

# Pins the newest of everything but CUDA's libraries, which torch picks for itself.
lock:
	$(PYTHON) -m venv --clear .cache/lock
	.cache/lock/bin/pip install -q -e ".[cpu,train,files,dev]"
	.cache/lock/bin/pip freeze --exclude-editable | sed 's/+.*//' | \
		grep -viE '^(nvidia-|cuda-)' > constraints.txt
