# The sandbox for the emulator and for TileLang's CPU target.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM scratch AS wheels
# A folder of wheels replaces the package index. The default holds none.
ARG WHEELS=deploy/docker
COPY ${WHEELS} /

FROM ${BASE_IMAGE} AS requirements
COPY pyproject.toml deploy/docker/requirements.py ./
RUN python3 requirements.py runner >/requirements.txt

FROM ${BASE_IMAGE}
RUN command -v g++ || (apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists)
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
COPY deploy/docker/pip-install /usr/local/bin/
COPY --from=requirements /requirements.txt /opt/
# The default build of torch on Linux brings gigabytes of CUDA.
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
RUN --mount=from=wheels,target=/wheels \
    pip-install --index-url "${TORCH_INDEX_URL}" "$(grep '^torch==' /opt/requirements.txt)" \
    && pip-install -r /opt/requirements.txt

COPY deploy/docker/install-runner /usr/local/bin/
RUN --mount=source=worker,target=/src install-runner
