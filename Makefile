# Every target sets up what it needs under .venv/.
SETUP = bash tests/setup.sh
PYTEST = -m pytest -n 2 --dist loadfile
# The core's tests, less the two that need a framework.
CORE = $(addprefix tests/,core delivery journal model process testing util readers/test_reader.py \
	sinks/test_pushgateway.py $(HOST)) --ignore tests/core/test_defer.py --ignore tests/core/test_ranks.py
HOST = host/test_interrupts.py host/test_programs.py
# Those that depend on the version of Python.
PROCESSES = $(addprefix tests/,process core/test_concurrency.py $(HOST))
# The adapters' failures, restarts and searches, which from Python 3.12 are seen in another way.
FRAMEWORKS = tests/host/test_frameworks.py $(addprefix tests/adapters/test_,$(addsuffix .py,trainings \
	loop_exits loop_runs keras_scripts boosting_scripts lightning_runs transformers_runs sb3 sklearn optuna keras_tuner))
# What `make coverage` and `make newest` run.
TESTS = tests
BENCH = $(basename $(notdir $(wildcard tests/benchmarks/[a-z]*.py)))
# For each target of `make fuzz`.
FUZZ_SECONDS = 45
# Containers often set this. Each process that a test starts would then compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-cluster quick lint lint-js docs coverage newest hooks bench fuzz servers alertmanager chromium kubernetes full
.NOTPARALLEL:

demo:
	@$(SETUP) env demo demo
	@.venv/demo/bin/python integrations/examples/demo.py

test: servers alertmanager chromium full lint docs
	.venv/full/bin/python $(PYTEST)
	$(call other,legacy,legacy,3.11,tests/legacy)
	$(call other,lowest,lowest,3.10,$(CORE))
	$(call other,py312,minimal,3.12,$(PROCESSES))
	$(call other,py313,minimal,3.13,$(PROCESSES) tests/core/test_logging.py)
	@$(SETUP) frameworks
	if [ -d .venv/frameworks313 ]; then .venv/frameworks313/bin/python $(PYTEST) $(FRAMEWORKS); fi

# In a network namespace that has only loopback. CRDS is a folder of CRDs: see docs/operations/kubernetes.md.
test-cluster: kubernetes
	@$(SETUP) env quick minimal
	PATH="$(CURDIR)/.venv/kubernetes/bin:$$PATH" CRDS="$(CRDS)" unshare -rn \
		sh -c 'ip link set lo up && .venv/quick/bin/python -m pytest tests/cluster'

quick: servers
	@$(SETUP) env quick minimal
	.venv/quick/bin/python $(PYTEST) $(CORE)

lint: full lint-js
	.venv/full/bin/ruff check .
	.venv/full/bin/ruff format --check .
	.venv/full/bin/mypy
	.venv/full/bin/lint-imports
	@$(SETUP) actionlint
	if [ -d .venv/actionlint ]; then .venv/actionlint/bin/actionlint; fi

# `make lint-js FIX=--write` formats.
lint-js:
	@$(SETUP) javascript
	if [ -d .venv/javascript ]; then \
		export CONDA_PREFIX="$(CURDIR)/.venv/javascript" PATH="$(CURDIR)/.venv/javascript/bin:$$PATH"; \
		biome check $(FIX) --error-on-warnings --config-path tests/ui mlmetrics/ui/static && tsc -p tests/ui; \
	fi

docs:
	@$(SETUP) env docs docs
	PATH="$(CURDIR)/.venv/docs/bin:$$PATH" python docs/site/build.py
	@echo "Open .venv/site/html/index.html"

# The report is made even if a test fails.
coverage: servers alertmanager chromium full
	rm -rf .venv/coverage
	.venv/full/bin/coverage run $(PYTEST) $(TESTS); status=$$?; \
	for step in "combine -q" report html; do .venv/full/bin/coverage $$step || exit 1; done; \
	exit $$status

newest: servers alertmanager chromium
	@$(SETUP) newest
	.venv/newest/bin/pip freeze
	.venv/newest/bin/python $(PYTEST) $(TESTS)

hooks: full
	.venv/full/bin/pre-commit install --config .ci/pre-commit.yaml

bench: servers chromium
	@$(SETUP) env bench bench
	@for name in $(BENCH); do echo "== $$name"; .venv/bench/bin/python -m tests.benchmarks.$$name || exit 1; done

# Not in CI. `make fuzz FUZZ="events table"` picks targets.
fuzz:
	@$(SETUP) env fuzz fuzz
	.venv/fuzz/bin/python -m tests.fuzz $(FUZZ_SECONDS) $(FUZZ)

servers alertmanager chromium kubernetes:
	@$(SETUP) $@

full:
	@$(SETUP) env full full

# Tests in a further environment: its name, requirements, Python version, and the tests.
# Outside CI, setup.sh makes no environment for a Python that the machine lacks.
define other
	@$(SETUP) env $(1) $(2) $(3)
	if [ -d .venv/$(1) ]; then .venv/$(1)/bin/python $(PYTEST) $(4); fi
endef
