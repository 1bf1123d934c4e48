PYTHON ?= python3
BIN := .venv/bin

.DEFAULT_GOAL := help
.PHONY: help install image demo test test-quick lint format bench bench-peers soak pin clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-12s %s\n", $$1, $$2}' Makefile

install: .venv/installed ## Create .venv, and install Podman if there is no container engine
	@command -v docker >/dev/null || command -v podman >/dev/null || { \
		echo "Neither Docker nor Podman is installed. Installing Podman."; \
		scripts/install-packages podman runc; }

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q orchestrator sandbox_runtime
	@touch $@

image: install ## Build the sandbox image
	@$(BIN)/orchestrator images build || { \
		! command -v mmdebstrap >/dev/null && command -v apt-get >/dev/null && \
		scripts/install-packages mmdebstrap && $(BIN)/orchestrator images build; }

demo: image ## Play a few episodes, and show their verdicts and diffs
	$(BIN)/python examples/demo.py

test: image ## Run every test, on each engine that is installed
	$(BIN)/pytest --numprocesses 2

test-quick: image ## Run the tests that take under a minute together
	$(BIN)/pytest -m quick

lint: .venv/installed ## Check style, types and import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy orchestrator sandbox_runtime
	for folder in environments/*/; do $(BIN)/mypy $$folder || exit 1; done
	$(BIN)/lint-imports

format: .venv/installed ## Fix what ruff can
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: image ## Time every path beside the engine's floor
	$(BIN)/python -m benchmarks

bench-peers: image ## The same beside the peers, which it installs into .peers
	$(BIN)/python -m benchmarks --peers

soak: image ## Run 2,000 episodes with random kills, and audit them
	$(BIN)/python -m benchmarks.soak

pin: .venv/installed ## Write the installed versions into constraints.txt
	$(BIN)/pip freeze --exclude-editable > constraints.txt

clean: ## Remove .venv and .peers
	rm -rf .venv .peers
