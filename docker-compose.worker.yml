# Joins this machine's NPUs to a pool elsewhere. Its .env names the pool's Redis, this worker and its toolchain's
# image; certs/redis.crt is the certificate of that Redis. See docs/deploy.md.
name: npuq-worker

services:
  worker:
    build:
      dockerfile: deploy/docker/npuq.Dockerfile
      args: {BASE_IMAGE: null, WHEELS: null, PART: worker}
    command: [worker]
    # It starts sandboxes beside itself, through the engine. It sees no device and no job's files.
    user: root
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - {type: bind, source: ./certs/redis.crt, target: /certs/redis.crt, read_only: true}
    env_file: .env
    environment:
      NPUQ_REDIS_URL: ${NPUQ_REDIS_URL:?put the address of the Redis to join in .env}
      NPUQ_WORKER_NAME: ${NPUQ_WORKER_NAME:?put a name for this worker in .env}
      NPUQ_EMULATOR_SLOTS: ${NPUQ_EMULATOR_SLOTS:-0}
      NPUQ_SANDBOX: docker
      NPUQ_HEARTBEAT_FILE: /tmp/heartbeat
    restart: unless-stopped
    # SIGTERM lets running jobs finish. Those that outlast this run again elsewhere.
    stop_grace_period: 11m
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    logging:
      driver: json-file
      options: {max-size: 20m, max-file: "5"}
    healthcheck:
      test: [CMD-SHELL, 'test -n "$$(find /tmp/heartbeat -mmin -1)"']
      interval: 5s
      start_period: 5m
