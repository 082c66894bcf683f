GO ?= go
LINT_VERSION := v2.15.0
LINT := .tools/golangci-lint-$(LINT_VERSION)/golangci-lint

COMPOSE ?= $(shell docker compose version >/dev/null 2>&1 && echo docker compose || echo docker-compose)

.PHONY: build demo test test-race lint bench image up down test-compose clean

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

# The NATS server is upstream's, at the version in go.mod.
image:
	rm -rf dist/image && mkdir -p dist/image/data
	CGO_ENABLED=0 GOOS=linux $(GO) build -ldflags '-s -w' -o dist/image/ ./cmd/tamp ./deploy/compose/kit github.com/nats-io/nats-server/v2
	cp deploy/compose/Dockerfile deploy/compose/nats.conf dist/image/
	docker build --quiet --tag tamp:local dist/image

up: image build
	$(COMPOSE) up --detach
	@server='$(if $(TAMP_PORT_1), --server nats://127.0.0.1:$(TAMP_PORT_1))'; \
		echo "Try: bin/tamp status$$server, and bin/tamp compact --database shop$$server"

down:
	$(COMPOSE) down --volumes

test-compose: image
	TAMP_COMPOSE='$(COMPOSE)' $(GO) test -count 1 -v ./deploy/compose

clean:
	rm -rf bin dist .tools
