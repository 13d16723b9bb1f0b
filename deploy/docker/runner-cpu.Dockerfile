# The sandbox for the emulator and for TileLang's CPU target.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS requirements
WORKDIR /src
COPY pyproject.toml deploy/docker/requirements.py ./
RUN python3 requirements.py runner >runner.txt

FROM ${BASE_IMAGE} AS libraries
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
COPY deploy/docker/pip-install /usr/local/bin/
# A folder of wheels replaces the package index. The default holds none.
ARG WHEELS=deploy/docker
COPY ${WHEELS} /wheels
COPY --from=requirements /src/runner.txt /
# Another index for torch alone, such as one with its CPU build: the default build brings gigabytes of CUDA.
ARG TORCH_INDEX_URL
RUN pip-install ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} "$(grep '^torch==' /runner.txt)" \
    && pip-install -r /runner.txt

FROM ${BASE_IMAGE}
RUN command -v g++ || (apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists)
COPY --from=libraries /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH

COPY deploy/docker/install-runner /usr/local/bin/
COPY worker/npuq_base /opt/npuq/npuq_base
COPY worker/npuq_emulator /opt/npuq/npuq_emulator
COPY worker/npuq_runner /opt/npuq/npuq_runner
RUN install-runner
