# One node for development, with no authentication, on loopback only:
#
#   docker compose --profile elasticsearch up --wait    # http://127.0.0.1:9200
#   docker compose --profile opensearch up --wait       # http://127.0.0.1:9201
#
# `lmir-es serve` in front of it, or of the cluster at SERVE_CLUSTER_URL:
#
#   docker compose --profile opensearch --profile serve up --wait    # http://127.0.0.1:9280
#
# docs/local-server.md lists the variables.

x-healthcheck: &healthcheck
  test: [CMD, curl, -fsS, "http://127.0.0.1:9200/_cluster/health?wait_for_status=yellow&timeout=2s"]
  interval: 2s
  timeout: 5s
  retries: 15
  start_period: 2m

services:
  elasticsearch:
    profiles: [elasticsearch]
    image: ${ELASTICSEARCH_IMAGE:-elasticsearch:9.5.5}
    environment:
      discovery.type: single-node
      cluster.routing.allocation.disk.threshold_enabled: "false"
      xpack.security.enabled: "false"
      ES_JAVA_OPTS: -Xms${LMIR_ES_HEAP:-2g} -Xmx${LMIR_ES_HEAP:-2g}
    ports:
      - 127.0.0.1:${ELASTICSEARCH_PORT:-9200}:9200
    volumes:
      - elasticsearch:/usr/share/elasticsearch/data
    healthcheck: *healthcheck

  opensearch:
    profiles: [opensearch]
    image: ${OPENSEARCH_IMAGE:-opensearchproject/opensearch:3.5.0}
    environment:
      discovery.type: single-node
      cluster.routing.allocation.disk.threshold_enabled: "false"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      DISABLE_SECURITY_PLUGIN: "true"
      OPENSEARCH_JAVA_OPTS: -Xms${LMIR_ES_HEAP:-2g} -Xmx${LMIR_ES_HEAP:-2g}
    ports:
      - 127.0.0.1:${OPENSEARCH_PORT:-9201}:9200
    volumes:
      - opensearch:/usr/share/opensearch/data
    healthcheck: *healthcheck

  serve:
    profiles: [serve]
    build:
      context: .
      args:
        BASE_IMAGE: ${SERVE_BASE_IMAGE:-python:3.12-slim}
    command:
      - serve
      - --host=0.0.0.0 # inside the container; the port is published on loopback
      - --model=${SERVE_MODEL:-auto}
      - --workers=${SERVE_WORKERS:-2}
    environment:
      LMIR_ES_URL: ${SERVE_CLUSTER_URL:-http://opensearch:9200}
    ports:
      - 127.0.0.1:${SERVE_PORT:-9280}:9280
    stop_grace_period: 35s
    healthcheck:
      <<: *healthcheck
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:9280/_lmir_es/ready")

volumes:
  elasticsearch:
  opensearch:
