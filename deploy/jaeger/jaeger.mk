# The Jaeger profile of compose.yaml. The Makefile includes this.
JAEGER := github.com/jaegertracing/jaeger@v1.75.0

.PHONY: jaeger-image up-jaeger

# `go install` refuses Jaeger's replace directive, so it is built in its own module's directory.
jaeger-image:
	mkdir -p dist/jaeger && cp deploy/jaeger/Dockerfile dist/jaeger/
	$(GO) mod download $(JAEGER)
	CGO_ENABLED=0 GOOS=linux $(GO) build -C "$$($(GO) list -m -f '{{.Dir}}' $(JAEGER))" \
		-ldflags '-s -w' -o '$(CURDIR)/dist/jaeger/jaeger' ./cmd/all-in-one
	docker build --quiet --tag tamp-jaeger:local dist/jaeger

up-jaeger: image build $(if $(TAMP_JAEGER_IMAGE),,jaeger-image)
	TAMP_COMPOSE_TRACES=http://jaeger:4318/v1/traces $(COMPOSE) --profile jaeger up --detach
	@echo "Traces: http://127.0.0.1:$(or $(TAMP_PORT_JAEGER),16686)/api/traces?service=tamp-planner"
