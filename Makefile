# Every target installs what it needs, into .venv and beside the tests. Nothing is installed system-wide.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check
# Jupyter's server brings this optional package, which costs 3 s in each process that imports jsonschema.
SPARE_GRAMMAR := "$(BIN)/python" -m pip uninstall --quiet --yes rfc3987-syntax 2>/dev/null
# Every test starts Python several times, and would compile the source each time.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(BIN):$(PATH)

.PHONY: install demo test test-lowest test-browser test-servers test-frameworks test-windows lint conformance bench soak soak-rows node-packages

install: $(VENV)/.base

demo: $(VENV)/.base
	@export CODEMODE_HOME="$$(mktemp -d)" CODEMODE_CONFIG=examples/mcp.json; \
	trap '"$(BIN)/codemode" daemon stop 2>/dev/null; rm -rf "$$CODEMODE_HOME"' EXIT; trap 'exit 130' INT TERM; \
	"$(BIN)/codemode" run examples/tour.ipynb

test: $(VENV)/.test node-packages $(VENV)/.pypi-servers
	"$(BIN)/pytest" -n 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

test-lowest: $(VENV)/lowest.txt
	$(MAKE) --no-print-directory test VENV="$(VENV)/lowest" PINS="--constraint $<"

test-browser: $(VENV)/.browser
	"$(BIN)/pytest" -m browser tests/browser $(ARGS)

test-servers: $(VENV)/.test node-packages $(VENV)/.data-servers $(VENV)/.databases
	"$(BIN)/pytest" -m servers tests/results tests/jobs $(ARGS)

# Each mostly waits for its slow cell.
test-frameworks: $(VENV)/.test $(VENV)/.frameworks $(VENV)/.llama
	"$(BIN)/pytest" -n 4 --dist loadgroup -m frameworks tests/frameworks $(ARGS)

test-windows: $(VENV)/.windows
	WINDOWS="$(VENV)/windows" tests/windows/wine -m pytest -p no:cacheprovider -n 3 --dist loadgroup --timeout 300 $(ARGS)

lint: $(VENV)/.lint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/mypy" --platform win32 --cache-dir .mypy_cache/win32
	"$(BIN)/mypy" --platform darwin --cache-dir .mypy_cache/darwin --package codemode.system
	"$(BIN)/lint-imports"

conformance: $(VENV)/.base tests/conformance/node_modules/.package-lock.json
	"$(BIN)/python" tests/conformance/run.py

bench: $(VENV)/.bench node-packages $(VENV)/.fastmcp
	"$(BIN)/python" -m benchmarks --fastmcp "$(VENV)/fastmcp/bin/python" $(ARGS)

soak: soak-rows
	cd tests && "$(BIN)/python" -m soak $(ARGS)

soak-rows: $(VENV)/.test $(VENV)/.dbos
	cd tests && "$(BIN)/python" -m soak.rows --dbos "$(abspath $(VENV))/dbos/bin/python"

$(VENV)/.base: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "codemode needs Python 3.11 or later: set PYTHON=")'
	test -x "$(BIN)/pip" || $(PYTHON) -m venv "$(VENV)"
	$(PIP) "pip>=25.1"
	$(PIP) $(PINS) --editable .
	@touch $@

$(VENV)/.test: $(VENV)/.base
	$(PIP) $(PINS) --editable ".[pandas,agent]" --group test
	$(SPARE_GRAMMAR)
	@touch $@

$(VENV)/.browser: $(VENV)/.test
	$(PIP) $(PINS) --editable ".[lab]" --group browser
	$(SPARE_GRAMMAR)
	@touch $@

$(VENV)/.bench: $(VENV)/.test
	$(PIP) --group bench
	@touch $@

$(VENV)/.lint: $(VENV)/.test
	$(PIP) --group lint
	@touch $@

$(VENV)/.windows: pyproject.toml tests/windows/set-up tests/node/node_modules/.package-lock.json | $(VENV)/.base
	tests/windows/set-up "$(VENV)/windows"
	@touch $@

# Each floor that pyproject.toml declares, as a pin.
$(VENV)/lowest.txt: pyproject.toml
	@mkdir -p "$(VENV)"
	grep -v win32 $< | grep -oE '"[a-z][a-z0-9-]*(\[[a-z]*\])?>=[0-9.]+' | sed -E 's/"//; s/\[.*\]//; s/>=/==/' > $@

# These pin versions of the MCP SDK of their own, so each gets an environment.
server = $(PYTHON) -m venv --without-pip "$(VENV)/$(1)" && \
  "$(BIN)/python" -m pip --python "$(VENV)/$(1)/bin/python" install --quiet "$(1)==$(2)" $(3)

$(VENV)/.pypi-servers: | $(VENV)/.base
	$(call server,mcp-server-git,2026.10.19)
	$(call server,mcp-server-time,2026.10.19)
	@touch $@

# The two that are given `mcp<2` do not start with a later one, and do not say so.
$(VENV)/.data-servers: | $(VENV)/.base
	$(call server,mcp-server-sqlite,2025.4.25,"mcp<2")
	$(call server,mcp-server-duckdb,1.1.0,"mcp<2")
	$(call server,mcp-server-motherduck,1.1.0)
	$(call server,markitdown-mcp,0.0.1a8)
	$(call server,excel-mcp-server,2.2.2)
	$(call server,mcp-alchemy,2026.10.15.202659)
	@touch $@

# Postgres and Redis, and their MCP servers, of which one needs Python 3.12.
$(VENV)/.databases: | $(VENV)/.base
	@command -v micromamba >/dev/null || { echo "This needs micromamba, to install Postgres and Redis."; exit 1; }
	micromamba create --quiet --yes --prefix "$(abspath $(VENV))/databases" --channel conda-forge python=3.12 postgresql redis-server
	"$(VENV)/databases/bin/python" -m pip install --quiet --no-deps postgres-mcp==0.3.0
	"$(VENV)/databases/bin/python" -m pip install --quiet redis-mcp-server==0.5.1 "mcp[cli]<2" "pglast>=7.2,<8" \
	  "psycopg[binary]" psycopg-pool humanize attrs instructor
	@touch $@

$(VENV)/.dbos: | $(VENV)/.base
	$(call framework,dbos,dbos mcp)
	@touch $@

framework = $(PYTHON) -m venv --without-pip "$(VENV)/$(1)" && \
  "$(BIN)/python" -m pip --python "$(VENV)/$(1)/bin/python" install --quiet $(2)

$(VENV)/.frameworks: pyproject.toml | $(VENV)/.base
	$(call framework,pydantic-ai,"pydantic-ai-slim[mcp]==2.82.0")
	$(call framework,openai-agents,openai-agents==0.28.0)
	$(call framework,langchain,langchain==1.7.1 langchain-mcp-adapters==0.3.2)
	$(call framework,smolagents,smolagents==1.26.0 --editable .)
	$(call framework,jupyter-ai,jupyter-ai==3.2.0)
	@touch $@

# llama.cpp's server from conda-forge, and a model of 270 MB from Hugging Face.
$(VENV)/.llama: tests/frameworks/tiny_model.py | $(VENV)/.base
	@command -v micromamba >/dev/null || { echo "llama.cpp is installed with micromamba: put that on PATH."; exit 1; }
	micromamba create --yes --quiet --prefix "$(abspath $(VENV))/llama.cpp" --channel conda-forge "llama.cpp=*=cpu*"
	$(call framework,gguf,gguf huggingface-hub ml-dtypes safetensors)
	"$(VENV)/gguf/bin/python" $< "$(VENV)/llama.cpp/tiny.gguf"
	@touch $@

$(VENV)/.fastmcp: | $(VENV)/.base
	$(PYTHON) -m venv --without-pip "$(VENV)/fastmcp"
	"$(BIN)/python" -m pip --python "$(VENV)/fastmcp/bin/python" install --quiet fastmcp
	@touch $@

node-packages:
	@if command -v npm >/dev/null; then $(MAKE) --no-print-directory --silent tests/node/node_modules/.package-lock.json; \
	else echo "No npm here: the tests that run npm servers will be skipped."; fi

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --silent
