# A worker with its toolchain, for a host where it cannot start containers, such as a pod. RUNNER_IMAGE is any of the
# runner images. Its entry point stays, since CANN's sets the environment.
ARG RUNNER_IMAGE=npuq-runner-cpu

FROM ${RUNNER_IMAGE} AS package
# An environment of its own, so that the worker's libraries and the toolchain's cannot clash.
RUN python3 -m venv /opt/worker
COPY deploy/docker/pip-install /usr/local/bin/
# A folder of wheels replaces the package index. The default holds none.
ARG WHEELS=deploy/docker
COPY ${WHEELS} /wheels
WORKDIR /src
COPY pyproject.toml README.md ./
COPY docs/findings.md docs/
COPY kernels kernels
COPY client client
COPY pool pool
COPY service service
COPY worker worker
RUN PATH=/opt/worker/bin:$PATH pip-install '.[worker]' && chmod -R a+rX /opt/worker

FROM ${RUNNER_IMAGE}
COPY --from=package /opt/worker /opt/worker
RUN ln -s /opt/worker/bin/npuq /usr/local/bin/npuq && mkdir -p /var/lib/npuq
ENV NPUQ_SANDBOX=process NPUQ_JOB_UIDS=1 NPUQ_HOME=/var/lib/npuq PYTHONUNBUFFERED=1
CMD ["npuq", "worker"]
