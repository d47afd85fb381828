GO ?= go

.PHONY: all demo test bench cluster chaos lint clean

all:
	$(GO) build -o bin/ ./cmd/coordinator ./cmd/runner

demo: all
	@$(GO) run ./examples/demo bin/coordinator

# BERTH_CONFORMANCE_DATA names a folder of public test files, and adds the tests that read it.
TEST_TAGS = $(if $(BERTH_CONFORMANCE_DATA),-tags conformance)

# The packages' tests start containers and are heavy, so two run at a time, the longest first.
test:
	$(GO) test $(TEST_TAGS) -race -count=1 -p 2 -timeout 30m ./e2e/... ./...

bench: all
	@$(GO) run ./e2e/bench bin

# FLAGS are given to both coordinators, and so are the BERTH_ and OPENAI_ variables.
cluster: all
	@$(GO) build -o bin/ ./e2e/cluster
	@exec bin/cluster bin/coordinator $(FLAGS)

# SEED repeats the faults of an earlier run.
chaos: all
	@$(GO) run ./e2e/chaos $(if $(SEED),-seed $(SEED)) bin/coordinator

lint:
	$(GO) vet -tags conformance ./...
	golangci-lint run ./...

clean:
	rm -rf bin
