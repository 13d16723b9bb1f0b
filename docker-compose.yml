# A whole pool on one machine. Run deploy/init once, then `docker compose up -d`. See docs/deploy.md.
name: npuq

x-build-args: &build-args
  BASE_IMAGE:
  WHEELS:

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  logging:
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

x-redis-url: &redis-url
  NPUQ_REDIS_URL: redis://:${REDIS_PASSWORD:?run deploy/init first}@redis:6379/0

x-worker: &worker
  <<: *confined
  image: ${COMPOSE_PROJECT_NAME}-worker
  command: [worker]
  # It starts sandboxes beside itself, through the engine. It sees no device and no job's files.
  user: root
  volumes:
    - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
  env_file: .env
  networks: [redis]
  # SIGTERM lets running jobs finish. Those that outlast this run again elsewhere.
  stop_grace_period: 11m
  healthcheck:
    test: [CMD-SHELL, 'test -n "$$(find /tmp/heartbeat -mmin -1)"']
    interval: 5s
    start_period: 5m

services:
  redis:
    <<: *confined
    build:
      context: deploy/redis
      args: [BASE_IMAGE]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run deploy/init first}
      REDIS_MAXMEMORY: ${REDIS_MAXMEMORY:-4gb}
    # To read its certificate and become its own user.
    cap_add: [CHOWN, DAC_OVERRIDE, SETGID, SETUID]
    tmpfs: [/run]
    volumes: [redis:/data]
    networks: [redis]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      start_period: 2m

  service:
    <<: *confined
    build:
      dockerfile: deploy/docker/npuq.Dockerfile
      args: {<<: *build-args, PART: service}
    command: [serve]
    env_file: .env
    environment:
      <<: *redis-url
      NPUQ_HOST: 0.0.0.0
      NPUQ_PORT: 8750
    # Plain HTTP, so this machine only. deploy/proxy adds TLS for everyone else.
    ports: ["${LISTEN:-127.0.0.1:8750}:8750"]
    networks: [default, redis]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      test: [CMD, python3, -Sc, "import urllib.request as r; r.urlopen('http://127.0.0.1:8750/healthz')"]
      interval: 5s
      start_period: 1m

  # Only builds the image of the emulator's sandboxes.
  runner:
    image: ${COMPOSE_PROJECT_NAME}-runner-cpu
    build:
      dockerfile: deploy/docker/runner-cpu.Dockerfile
      args:
        <<: *build-args
        TORCH_INDEX_URL:
    command: ["true"]
    network_mode: none

  worker:
    <<: *worker
    build: &worker-build
      dockerfile: deploy/docker/npuq.Dockerfile
      args: {<<: *build-args, PART: worker}
    environment:
      <<: *redis-url
      NPUQ_SANDBOX: docker
      NPUQ_HEARTBEAT_FILE: /tmp/heartbeat
      NPUQ_WORKER_NAME: ${COMPOSE_PROJECT_NAME}-emulator
      NPUQ_EMULATOR_IMAGE: ${COMPOSE_PROJECT_NAME}-runner-cpu
      NPUQ_MAINLINE_IMAGE: ""
      NPUQ_ADAPTER_IMAGE: ""
      NPUQ_DEVICES: none
    depends_on:
      redis: {condition: service_healthy}
      runner: {condition: service_completed_successfully}

  # This machine's NPUs. Name their toolchain in .env: NPUQ_MAINLINE_IMAGE or NPUQ_ADAPTER_IMAGE.
  ascend-worker:
    <<: *worker
    profiles: [ascend]
    image: ${COMPOSE_PROJECT_NAME}-ascend-worker
    build: *worker-build
    environment:
      <<: *redis-url
      NPUQ_SANDBOX: docker
      NPUQ_HEARTBEAT_FILE: /tmp/heartbeat
      NPUQ_WORKER_NAME: ${NPUQ_WORKER_NAME:-${COMPOSE_PROJECT_NAME}-ascend}
      NPUQ_EMULATOR_SLOTS: 0
    depends_on:
      redis: {condition: service_healthy}

networks:
  redis:
    internal: true

volumes:
  redis:
