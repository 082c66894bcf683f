# A cluster on one machine, to try tamp and to test it. `make up` builds the image and starts it.
# NATS has no authentication here, so it is published on loopback only.

x-tamp: &tamp
  image: tamp:local
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  environment:
    NATS_URL: nats://nats-1:4222,nats://nats-2:4222,nats://nats-3:4222
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: ${TAMP_COMPOSE_TRACES:-}
  depends_on:
    nats-1: {condition: service_healthy}
    nats-2: {condition: service_healthy}
    nats-3: {condition: service_healthy}

x-checked: &checked
  interval: 3s
  timeout: 10s
  retries: 5
  start_period: 30s

x-nats: &nats
  image: tamp:local
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  entrypoint: [/nats-server, --config, /nats.conf, --name]
  healthcheck: {<<: *checked, test: [CMD, /kit, healthy, nats]}

x-planner: &planner
  <<: *tamp
  command: [serve, planner]
  healthcheck: {<<: *checked, test: [CMD, /kit, healthy, planner]}

x-tracker: &tracker
  <<: *tamp
  command: [serve, tracker]
  healthcheck: {<<: *checked, test: [CMD, /kit, healthy, tracker]}

# On its first start, an executor fills its volume with bloated sample stores.
x-executor: &executor
  <<: *tamp
  entrypoint:
    [/kit, seed, /data/stores, /tamp, serve, executor, --data, /data/tamp,
     --store, shop.orders=/data/stores/orders-*, --store, shop.carts=/data/stores/carts-*, --id]
  stop_grace_period: 70s # longer than the drain
  healthcheck: {<<: *checked, test: [CMD, /kit, healthy, executor]}

services:
  nats-1: {<<: *nats, command: [nats-1], volumes: ["nats-1:/data"], ports: ["127.0.0.1:${TAMP_PORT_1:-4222}:4222"]}
  nats-2: {<<: *nats, command: [nats-2], volumes: ["nats-2:/data"], ports: ["127.0.0.1:${TAMP_PORT_2:-4223}:4222"]}
  nats-3: {<<: *nats, command: [nats-3], volumes: ["nats-3:/data"], ports: ["127.0.0.1:${TAMP_PORT_3:-4224}:4222"]}
  planner-1: {<<: *planner, hostname: planner-1}
  planner-2: {<<: *planner, hostname: planner-2}
  tracker-1: {<<: *tracker, hostname: tracker-1}
  tracker-2: {<<: *tracker, hostname: tracker-2}
  executor-1: {<<: *executor, hostname: executor-1, command: [executor-1], volumes: ["executor-1:/data"]}
  executor-2: {<<: *executor, hostname: executor-2, command: [executor-2], volumes: ["executor-2:/data"]}
  executor-3: {<<: *executor, hostname: executor-3, command: [executor-3], volumes: ["executor-3:/data"]}
  # This makes and fills the hosted table cafe.prices, and ends. What it depends on holds `up`
  # back until the cluster is whole: a plan leaves out an executor that has never registered.
  sample-table:
    <<: *tamp
    entrypoint: [/kit, table]
    restart: on-failure
    depends_on:
      planner-1: &healthy {condition: service_healthy}
      planner-2: *healthy
      tracker-1: *healthy
      tracker-2: *healthy
      executor-1: *healthy
      executor-2: *healthy
      executor-3: *healthy
  # `make up-jaeger` adds this, and sends it the services' traces.
  jaeger:
    profiles: [jaeger]
    image: ${TAMP_JAEGER_IMAGE:-tamp-jaeger:local}
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    command: [--memory.max-traces=10000, --collector.otlp.grpc.host-port=:4317, --collector.otlp.http.host-port=:4318]
    environment:
      OTEL_TRACES_SAMPLER: always_off # of its own traces
    ports: ["127.0.0.1:${TAMP_PORT_JAEGER:-16686}:16686", "127.0.0.1:${TAMP_PORT_OTLP:-4318}:4318"]

volumes:
  nats-1:
  nats-2:
  nats-3:
  executor-1:
  executor-2:
  executor-3:
