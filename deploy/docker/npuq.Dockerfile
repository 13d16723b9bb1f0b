# The service (--build-arg PART=service) and the worker (PART=worker). Neither holds a toolchain.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM scratch AS wheels
# A folder of wheels replaces the package index. The default holds none.
ARG WHEELS=deploy/docker
COPY ${WHEELS} /

FROM ${BASE_IMAGE} AS base
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
COPY deploy/docker/pip-install /usr/local/bin/

FROM base AS requirements
ARG PART
WORKDIR /src
COPY pyproject.toml deploy/docker/requirements.py ./
RUN python3 requirements.py ${PART} >/requirements.txt && python3 requirements.py build >/build.txt

FROM base AS package
COPY --from=requirements /build.txt /
RUN --mount=from=wheels,target=/wheels pip-install -r /build.txt
WORKDIR /src
COPY pyproject.toml README.md ./
COPY client client
COPY service service
COPY worker worker
COPY kernels kernels
RUN python3 -m hatchling build --target wheel --directory /dist

FROM base
COPY --from=requirements /requirements.txt /opt/
RUN --mount=from=wheels,target=/wheels pip-install -r /opt/requirements.txt
RUN --mount=from=package,source=/dist,target=/dist pip-install --no-index --no-deps /dist/*.whl
ENV NPUQ_HOME=/tmp/npuq PYTHONUNBUFFERED=1
USER nobody
ENTRYPOINT ["npuq"]
