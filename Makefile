# Keeps the checkout's path out of builds, so clones share Go's build cache.
export GOFLAGS := -trimpath -buildvcs=false $(GOFLAGS)

PG ?= 18

.PHONY: test test-race test-long test-postgres test-alerts lint generate api dist fuzz bench chaos servers

# The tests of every module, but for the long ones.
test: servers
	scripts/test quick

# The same tests with the race detector.
test-race: servers
	scripts/test race

# The tests that "make test" skips or shrinks, with the race detector.
test-long: servers
	scripts/test long

# The core's tests on another PostgreSQL: make test-postgres PG=14
test-postgres: servers
	bin=$$(scripts/tool postgres-$(PG)) && "$$bin" --version && \
		PGOUTBOX_POSTGRES_BIN=$$(dirname "$$bin") scripts/test core

test-alerts: servers
	scripts/check-alerts

lint:
	scripts/lint

generate:
	go run ./sqlc/internal/expand sqlc/templates sqlc/expanded
	sqlc=$$(scripts/tool sqlc) && "$$sqlc" generate -f sqlc/sqlc.yaml

# Records the exported API as the current baseline. It refuses a change that breaks a release: see scripts/api.
api:
	scripts/api write

# Archives of the command in dist/: make dist VERSION=v1.2.0 TARGETS=linux_arm64
dist:
	scripts/dist $(TARGETS)

# make fuzz FUZZTIME=1m
fuzz: servers
	scripts/fuzz $(FUZZTIME)

bench:
	cd bench && go run . $(ARGS)

# The long fault test: make chaos ARGS='-messages 100000 -faults 50'. See docs/contributing/fault-tests.md.
chaos: servers
	cd e2e && go test ./chaos -run TestFullRun -count=1 -timeout 3h -v -full $(ARGS)

servers:
	@scripts/install-servers
