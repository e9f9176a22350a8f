# Each target sets up .venv by itself, and compiles the kernels again when one has changed.

PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 4 --dist loadgroup
CODE := setup.py pipelines transforms templates tests
KERNELS := $(wildcard $(foreach kind,py pxd pyx,*/*/kernels/*.$(kind)))
SERVERS := 'mysql 5.7.*' 'mysql-server 8.0.*' 'mysql-server 8.4.*' 'mysql-server 9.*'
# The Debian releases whose MariaDB is tested: 10.11 and 11.8.
MARIADBS := $(if $(shell command -v apt-get),bookworm trixie,$(shell command -v mariadbd))
MATRIX_TESTS := $(foreach name,cases gaps audit keys keyless takeovers moved_keys virtual_columns,tests/jobs/test_$(name).py) tests/mysql
FETCH := import sys; from beam_cdc.pipelines.local.mysqld import fetch_server; \
	print(fetch_server(sys.argv[1]))

.PHONY: install demo test test-long test-fast lint bench matrix

install: .venv/compiled

demo: install
	@$(BIN)/beam-cdc demo

test: lint .venv/extras/installed
	$(PYTEST) -m 'not long' $(ARGS)

test-long: .venv/extras/installed install
	$(PYTEST) -m long $(ARGS)

test-fast: install
	$(BIN)/pytest -q -m fast $(ARGS)

lint: install
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	@test -d build/typing || $(BIN)/python setup.py -q --version >/dev/null
	$(BIN)/mypy -p beam_cdc

bench: install
	$(BIN)/python -m tests.bench $(ARGS)

matrix: install
	@failed=; \
	for server in $(SERVERS) $(MARIADBS); do \
	  echo "== $$server"; \
	  case $$server in \
	    /*) program=$$server;; \
	    mysql*) program=$$($(BIN)/python -c '$(FETCH)' "$$server");; \
	    *) program=$$(sh tests/fetch_mariadb.sh "$$server");; \
	  esac && BEAM_CDC_MYSQLD=$$program $(PYTEST) -q $(MATRIX_TESTS) $(ARGS) \
	    || failed="$$failed [$$server]"; \
	done; \
	test -z "$$failed" || { echo "Failed on$$failed"; exit 1; }

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py | $(BIN)/python
	@echo "Installing into .venv and compiling the kernels. This takes a few minutes, once."
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	@touch $@ .venv/compiled

.venv/compiled: $(KERNELS) | .venv/installed
	@test -e $@ && test -z "$$(find $(KERNELS) -newer $@)" \
	  || $(BIN)/python setup.py -q build_ext --inplace
	@touch $@

# A second environment on top of the first. tests/extras.txt says why.
.venv/extras/installed: tests/extras.txt | .venv/installed
	$(BIN)/python -m venv --without-pip .venv/extras
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
	  > "$$(.venv/extras/bin/python -c 'import site; print(site.getsitepackages()[0])')/base.pth"
	.venv/extras/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
