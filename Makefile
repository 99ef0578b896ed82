.PHONY: test lint vet bench soak servers

# The tests start servers of their own, so few packages run at a time.
test: servers
	go test -race -p 2 ./...
	cd integration && go test -race -p 1 ./...

lint:
	scripts/lint . integration

vet:
	go vet ./...
	cd integration && go vet ./...

# BENCH selects benchmarks by name, as in: make bench BENCH=HotAccount/asynq
BENCH ?= .
bench: servers
	cd integration && go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 60m -p 1 ./bench/...

soak: servers
	cd integration && QLOCK_SOAK=10m go test -run TestSoak -timeout 30m -v ./faults

servers:
	@scripts/install-servers
