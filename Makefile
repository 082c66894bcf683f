GO ?= go
LINT_VERSION := v2.15.0
LINT := .tools/golangci-lint-$(LINT_VERSION)/golangci-lint

.PHONY: build demo test test-race lint bench clean

# Without cgo, Pebble v1 can read its zstd tables beside v2 (docs/pebble.md).
build:
	CGO_ENABLED=0 $(GO) build -o bin/tamp ./cmd/tamp

demo: build
	bin/tamp demo

test:
	CGO_ENABLED=0 $(GO) test ./...

# The race detector needs cgo, so this covers the cgo build as well.
test-race:
	CGO_ENABLED=1 $(GO) test -race -timeout 30m ./...

lint: $(LINT)
	$(GO) vet ./...
	$(LINT) run

$(LINT):
	GOBIN=$(abspath $(dir $@)) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

# BENCH picks benchmarks by name; all run by default.
bench: build
	CGO_ENABLED=0 $(GO) run ./bench -tamp bin/tamp $(BENCH)

clean:
	rm -rf bin dist .tools
