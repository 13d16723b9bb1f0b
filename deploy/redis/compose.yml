# Adds to docker-compose.yml: Redis over TLS, for workers on other hosts. Run deploy/redis/make-certificate first.
services:
  redis:
    ports: ["${REDIS_TLS_LISTEN:-6380}:6380"]
    networks: [default]
    volumes:
      - ./certs:/certs:ro
