.PHONY: module test test-library test-integration compile lint vet cross compat versions baseline bench soak servers

# With one build mode, these share their compiled packages. SQLite's engine keeps its
# data outside Go's heap, so instrumenting it would find nothing, and starve the tests.
test compile lint vet compat versions baseline: export GOFLAGS := $(shell go env GOFLAGS) -race -gcflags=modernc.org/sqlite/lib=-race=false
# Otherwise every test process sleeps for a second before it exits.
test compat versions: export GORACE := atexit_sleep_ms=0

# The tests start servers of their own, so few packages run at a time. Most of them wait more than they
# work, and so run in two halves side by side. The job scenarios fill two cores by themselves, and
# the benchmarks have no tests. Vetting is left to "make vet", since each would analyse every dependency.
test: servers
	$(MAKE) --no-print-directory -k -j 2 test-library test-integration
	cd integration && go test -vet=off -timeout 15m ./jobs/...

test-library:
	go test -vet=off -p 2 -parallel 4 ./...
	cd integration && go test -vet=off ./faults

test-integration:
	cd integration && go test -vet=off -p 1 $$(go list ./... | grep -v -e /integration/jobs -e /faults -e /bench/)

# The optional module for Redis and Valkey, which needs a C compiler.
MODULE ?= qlock.so
module:
	CGO_ENABLED=1 go build -buildmode=c-shared -race=false $(MODULE_FLAGS) -o '$(MODULE)' ./module
	rm -f '$(basename $(MODULE)).h'
	chmod +x '$(MODULE)'

compile:
	go list -export -test ./... >/dev/null
	cd integration && go list -export -test $$(go list ./... | grep -v /bench/) >/dev/null

lint:
	scripts/lint . integration

vet:
	go vet ./...
	cd integration && go vet ./...

# The tests and their helpers need Linux, but users do not. Nothing runs these builds, so they are not optimised.
cross:
	for system in windows darwin; do \
		GOOS=$$system go build -gcflags 'all=-N -l -dwarf=false' \
			$$(go list ./... | grep -v -e /internal/testing/ -e 'test$$' -e /storetest/ -e '/docs$$' -e /simulation -e '/module$$') || exit; \
	done

# The checks against the last release, commit 975bf69. The API's check reads the packages
# through "go list", which the test cache does not see, so it must not be cached.
compat:
	go test -vet=off -run TestTheReleased ./cmd/qlock
	cd integration && go test -vet=off -count 1 -run TestTheReleased ./compat

versions: servers
	scripts/test-versions

# Completes the names that have been added to the API's baseline with their types. It changes
# no other line, and so cannot hide a break.
baseline:
	cd integration && go test -count 1 -run TestTheReleased ./compat -release ../..

# BENCH selects benchmarks by name, as in: make bench BENCH=HotAccount/asynq
BENCH ?= .
bench: servers
	cd integration && go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 60m -p 1 ./bench/...

soak: servers
	QLOCK_SOAK=1 go test -run TestSoak -timeout 30m -v ./internal/jobs/simulation
	cd integration && QLOCK_SOAK=10m go test -run TestSoak -timeout 60m -v ./faults

servers:
	@scripts/install-servers
