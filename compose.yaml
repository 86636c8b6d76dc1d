# Towline against the cluster of your kubeconfig. See docs/deploying.md.
#
#   echo TOWLINE_FAMILIES=fleet >.env
#   docker compose up --build --wait --scale worker=4
#   docker compose run --rm cli status
name: towline

x-confined: &confined
  user: "65532:65532"
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true

x-towline: &towline
  <<: *confined
  image: towline:local
  pull_policy: never
  # The passwords come from a file, which keeps them out of `docker inspect` and of every command line.
  entrypoint: [sh, -c, '. /secrets/env && exec towline "$$@"', towline]
  env_file: [{path: .env, required: false}]
  environment:
    KUBECONFIG: /kube/config
    TOWLINE_FAMILIES: ${TOWLINE_FAMILIES?name the families to run in the file .env, as in TOWLINE_FAMILIES=fleet,plans}
    TOWLINE_INCLUDE:
    TOWLINE_NAMESPACES:
    TOWLINE_METRICS_PORT: 9090
  volumes:
    - secrets:/secrets:ro
    - kube:/kube:ro
    - &code ${TOWLINE_CODE:-./examples}:/app:ro
  networks: [default, broker]

x-process: &process
  <<: *towline
  restart: unless-stopped
  depends_on:
    broker: {condition: service_healthy}
    install: {condition: service_completed_successfully}
  healthcheck: &healthcheck
    test: [CMD, python3, -Sc, "import urllib.request as r; r.urlopen('http://127.0.0.1:9090/readyz')"]
    interval: 10s
    timeout: 15s
    start_period: 2m

services:
  # The one container that runs as root, and only to read your kubeconfig.
  setup:
    build:
      context: .
      args:
        BASE:
    image: towline:local
    pull_policy: never
    user: root
    read_only: true
    network_mode: none
    entrypoint: [sh, /setup.sh]
    volumes:
      - ./deploy/compose/setup.sh:/setup.sh:ro
      - {type: bind, source: "${KUBECONFIG:-~/.kube/config}", target: /kubeconfig, read_only: true, bind: {create_host_path: false}}
      - secrets:/secrets
      - kube:/kube

  install:
    <<: *towline
    command: install
    depends_on: &after-setup
      setup: {condition: service_completed_successfully}

  broker:
    <<: *confined
    image: redis:8.8
    command: [redis-server, /secrets/redis.conf]
    restart: unless-stopped
    tmpfs: [/data]
    volumes: ["secrets:/secrets:ro"]
    networks: [broker]
    depends_on: *after-setup
    healthcheck:
      test: [CMD-SHELL, "REDISCLI_AUTH=$$(cat /secrets/broker-password) redis-cli ping | grep -q PONG"]
      interval: 3s
      timeout: 10s
      start_period: 1m

  watcher:
    <<: *process
    command: watcher

  worker:
    <<: *process
    command: worker
    stop_grace_period: 330s

  beat:
    <<: *process
    command: beat

  flower:
    <<: *process
    command: [flower, --address=0.0.0.0, --port=5555]
    ports: ["127.0.0.1:${FLOWER_PORT:-5555}:5555"]
    volumes: ["secrets:/secrets:ro", *code]
    healthcheck:
      <<: *healthcheck
      test: [CMD, python3, -Sc, "import urllib.request as r; r.urlopen('http://127.0.0.1:5555/healthcheck')"]

  cli:
    <<: *towline
    profiles: [cli]

networks:
  broker: {internal: true}

volumes:
  secrets:
  kube:
