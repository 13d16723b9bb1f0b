# The service (--build-arg PART=service) and the worker (PART=worker). Neither holds a toolchain.
# These files use nothing of BuildKit's: the engines that distributions ship often come without it.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS installer
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
COPY deploy/docker/pip-install /usr/local/bin/
# A folder of wheels replaces the package index. The default holds none.
ARG WHEELS=deploy/docker
COPY ${WHEELS} /wheels

FROM ${BASE_IMAGE} AS requirements
WORKDIR /src
COPY pyproject.toml deploy/docker/requirements.py ./
RUN for part in build service worker; do python3 requirements.py $part >$part.txt || exit; done

FROM installer AS package
COPY --from=requirements /src/build.txt /
RUN pip-install -r /build.txt
WORKDIR /src
COPY pyproject.toml README.md ./
COPY docs/findings.md docs/
COPY kernels kernels
COPY client client
COPY pool pool
COPY service service
COPY worker worker
RUN pip-install --no-build-isolation --no-deps --root /package .

FROM installer AS libraries
ARG PART
COPY --from=requirements /src/${PART}.txt /requirements.txt
RUN pip-install -r /requirements.txt

FROM ${BASE_IMAGE}
COPY --from=libraries /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH NPUQ_HOME=/tmp/npuq PYTHONUNBUFFERED=1
USER nobody
ENTRYPOINT ["npuq"]
COPY --from=package /package/opt/venv /opt/venv
