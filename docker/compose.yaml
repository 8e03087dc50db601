# A cluster on one machine, with monitoring. See docs/clusters.md.
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32)
#   docker compose -f docker/compose.yaml up --detach --scale worker=4
name: rllib-ext

x-node: &node
  image: rllib-ext:0.1.0-${TARGET:-cpu}
  pull_policy: never
  init: true
  restart: unless-stopped
  shm_size: 2gb
  ulimits: {nofile: 65536}
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN_PATH: /run/secrets/ray_token
  secrets: [ray_token]
  volumes: [results:/results]

services:
  head:
    <<: *node
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: ${TARGET:-cpu}
      args:
        TORCH_INDEX: ${TORCH_INDEX:-}
        EXTRAS: ${EXTRAS:-optuna}
    # With no CPUs to offer, the head runs each job's driver and no trials.
    command: ray start --head --block --port=6379 --num-cpus=0 --num-gpus=0 --dashboard-host=0.0.0.0
      --object-store-memory=1000000000
    ports: ["127.0.0.1:8265:8265"]
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:8265/api/gcs_healthz"]
      interval: 5s
      start_period: 60s

  worker:
    <<: *node
    # Each container sees all of the machine's cores, so each is told its share.
    command: ray start --address=head:6379 --block --num-cpus=${WORKER_CPUS:-2}
      --object-store-memory=1000000000
    depends_on:
      head: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    secrets: [ray_token]
    volumes:
      - ../cluster/monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment: # read-only, with no account and so no default password
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/rllib-ext.json
    volumes:
      - ../cluster/monitoring/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/rllib-ext.yaml:ro
      - ../cluster/monitoring/grafana-provider.yaml:/etc/grafana/provisioning/dashboards/rllib-ext.yaml:ro
      - ../cluster/monitoring/grafana-dashboard.json:/etc/grafana/dashboards/rllib-ext.json:ro
    ports: ["127.0.0.1:3000:3000"]

secrets:
  ray_token:
    environment: RAY_AUTH_TOKEN

volumes:
  results:
  prometheus:
