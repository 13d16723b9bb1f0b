# The pool's Redis.
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}
RUN command -v redis-server \
    || (apt-get update && apt-get install -y --no-install-recommends redis-server && rm -rf /var/lib/apt/lists)
COPY start *.conf /etc/npuq/
RUN chmod -R a+rX /etc/npuq && install -d -o redis -g redis -m 700 /data
WORKDIR /data
ENTRYPOINT ["/etc/npuq/start"]
