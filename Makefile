GO ?= go
LINT_VERSION := v2.15.0
LINT := .tools/golangci-lint-$(LINT_VERSION)/golangci-lint
APIDIFF_VERSION := v0.0.0-20261113113407-e3970619a1a4
APIDIFF := .tools/apidiff-$(APIDIFF_VERSION)/apidiff
# The real programs that test-programs runs. The version of etcd is in test/programs/etcd/go.mod.
ETCD_DIR := .tools/etcd-v3.7.4
GETH_VERSION := v1.17.10
GETH := .tools/geth-$(GETH_VERSION)/geth
# .ci/run unpacks Debian's etcd 3.4 and etcdctl here.
DEBIAN_ETCD_DIR ?= .tools/peers/usr/bin
ETCD_DIRS = $(abspath $(ETCD_DIR))$(if $(wildcard $(DEBIAN_ETCD_DIR)/etcd),:$(abspath $(DEBIAN_ETCD_DIR)))

MODULE := github.com/tamp/tamp
# Every public package is in one of these directories.
API_ROOTS := pkg services streams
# test-upgrade starts from this commit's binary.
RELEASED_COMMIT := ad2239d783dc95c733b84b1750c1a84d372e306e
RELEASED_BINARY := .tools/tamp-$(RELEASED_COMMIT)/tamp

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PLATFORMS ?= linux_amd64 linux_arm64 darwin_amd64 darwin_arm64
DIST ?= dist/release
SHA256 = $(shell command -v sha256sum || echo shasum -a 256)

COMPOSE ?= $(shell docker compose version >/dev/null 2>&1 && echo docker compose || echo docker-compose)

.PHONY: build demo test test-packages test-system test-programs test-race fuzz lint check-api api-listing bench faults image up down test-compose dist check-windows test-release test-upgrade clean

# Without cgo, Pebble v1 can read its zstd tables beside v2 (docs/guides/embedding.md).
build:
	CGO_ENABLED=0 $(GO) build -o bin/tamp ./cmd/tamp

demo: build
	bin/tamp demo

# The two modules run side by side, because the tests of the second mostly wait.
test:
	@$(MAKE) --no-print-directory -j2 test-packages test-system

test-packages:
	CGO_ENABLED=0 $(GO) test ./...

test-system:
	CGO_ENABLED=0 $(GO) -C test test ./...

# The tests mostly wait for elections and restarts, so four run at a time.
test-programs: $(ETCD_DIR)/etcd $(GETH)
	@test -x '$(DEBIAN_ETCD_DIR)/etcd' || echo 'There is no etcd in $(DEBIAN_ETCD_DIR), so etcd 3.4 is not tested.'
	CGO_ENABLED=0 TAMP_TEST_ETCD='$(ETCD_DIRS)' TAMP_TEST_GETH='$(abspath $(GETH))' $(GO) -C test test -count 1 -parallel 4 ./programs

$(ETCD_DIR)/etcd: test/programs/etcd/go.mod
	CGO_ENABLED=0 $(GO) -C test/programs/etcd build -o '$(abspath $(ETCD_DIR))/' ./...

$(GETH):
	GOBIN=$(abspath $(dir $@)) CGO_ENABLED=0 $(GO) install github.com/ethereum/go-ethereum/cmd/geth@$(GETH_VERSION)

# The race detector needs cgo, so this covers the cgo build as well.
test-race:
	CGO_ENABLED=1 $(GO) test -race -timeout 30m ./...
	CGO_ENABLED=1 $(GO) -C test test -race -timeout 30m ./...

# By default Go spends up to a minute shrinking each new input, which is most of a run.
FUZZTIME ?= 10m
fuzz:
	grep -r --include '*_test.go' -o '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		CGO_ENABLED=0 $(GO) -C "$$(dirname "$$file")" test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x || exit; \
	done

lint: $(LINT)
	$(GO) vet ./...
	$(GO) -C test vet ./...
	$(LINT) run
	cd test && ../$(LINT) run

$(LINT):
	GOBIN=$(abspath $(dir $@)) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

# apidiff exits with 0 whatever it finds, so any output is a failure.
check-api: $(APIDIFF)
	@status=0; for root in $(API_ROOTS); do \
		report=$$(CGO_ENABLED=0 $(APIDIFF) -m -incompatible .ci/api/$$root.zip $(MODULE)/$$root 2>&1) || status=1; \
		if printf '%s' "$$report" | grep -v -e '^Ignoring internal package ' -e '^go: downloading '; then status=1; fi; \
	done; \
	[ $$status = 0 ] || { echo 'The exported API must stay compatible with the release listed in .ci/api.'; exit 1; }

# RELEASE is a checkout of the released commit. -trimpath keeps local paths out of the listing.
api-listing: $(APIDIFF)
	@test -n '$(RELEASE)' || { echo 'Set RELEASE to a checkout of the released commit.'; exit 1; }
	mkdir -p .ci/api
	cd '$(RELEASE)' && for root in $(API_ROOTS); do \
		CGO_ENABLED=0 GOFLAGS=-trimpath '$(abspath $(APIDIFF))' -m -w '$(CURDIR)'/.ci/api/$$root.zip $(MODULE)/$$root || exit; \
	done

$(APIDIFF):
	GOBIN=$(abspath $(dir $@)) $(GO) install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)

# BENCH picks benchmarks by name; all run by default.
bench: build $(ETCD_DIR)/etcd
	CGO_ENABLED=0 TAMP_TEST_ETCD='$(ETCD_DIRS)' $(GO) -C test run ./bench -tamp $(abspath bin/tamp) $(BENCH)

# A cluster of real processes is killed, frozen, cut off, starved of disk and deprived of power.
# ONLY names a restarter to run alone.
SEED ?= 1
DURATION ?= 60s
faults: build
	CGO_ENABLED=0 $(GO) -C test run ./faults -tamp $(abspath bin/tamp) -seed $(SEED) -duration $(DURATION) $(if $(ONLY),-only $(ONLY))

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

include deploy/jaeger/jaeger.mk

down:
	$(COMPOSE) --profile jaeger down --volumes

test-compose: image
	TAMP_COMPOSE='$(COMPOSE)' $(GO) -C test test -count 1 -v ./compose

# A checksum file is there only if every archive beside it is of this run.
dist:
	mkdir -p '$(DIST)' && rm -f '$(DIST)'/tamp_*.tar.gz '$(DIST)/SHA256SUMS'
	set -e; for platform in $(PLATFORMS); do \
		name='tamp_$(subst /,-,$(VERSION))'_$$platform; stage='$(DIST)'/$$name; \
		CGO_ENABLED=0 GOOS=$${platform%_*} GOARCH=$${platform#*_} $(GO) build -trimpath -o "$$stage/tamp" \
			-ldflags '-s -w -X github.com/tamp/tamp/internal/app/cli.release=$(VERSION)' ./cmd/tamp; \
		cp -R LICENSE README.md docs deploy/nats deploy/systemd "$$stage"; \
		COPYFILE_DISABLE=1 tar -C '$(DIST)' -czf "$$stage.tar.gz" "$$name"; \
		rm -r "$$stage"; \
	done
	cd '$(DIST)' && $(SHA256) tamp_*.tar.gz >SHA256SUMS

check-windows:
	CGO_ENABLED=0 GOOS=windows GOARCH=amd64 $(GO) build ./pkg/... ./services/... ./streams

# It installs what is committed, and needs git and the module proxy.
test-release:
	CGO_ENABLED=0 TAMP_TEST_RELEASE=1 $(GO) -C test test -count 1 -timeout 60m -v -run '^TestRelease' ./e2e

test-upgrade: $(RELEASED_BINARY)
	CGO_ENABLED=0 TAMP_TEST_RELEASED_BINARY='$(abspath $(RELEASED_BINARY))' $(GO) -C test test -count 1 -v -run '^TestUpgrade' ./e2e

# It needs the git history. The source is unpacked outside the tree, where no search for files finds it.
$(RELEASED_BINARY):
	set -e; source=$$(mktemp -d); trap 'rm -rf "$$source"' EXIT; \
		git archive -o "$$source/source.tar" $(RELEASED_COMMIT); \
		tar -C "$$source" -xf "$$source/source.tar"; \
		CGO_ENABLED=0 $(GO) -C "$$source" build -o '$(abspath $@)' ./cmd/tamp

clean:
	rm -rf bin dist .tools
