# The sandbox for the Ascend A2 and A3: the tilelang-ascend adapter on Huawei's CANN image. This file has not been
# built or run. For an A3, pass --build-arg CHIP=a3.
# CANN, torch and torch_npu go together: change them as one, by torch_npu's compatibility table.
ARG CHIP=910b
ARG CANN_IMAGE=ascendai/cann:9.0.1-${CHIP}-ubuntu22.04-py3.11

FROM ${CANN_IMAGE} AS torch
SHELL ["/bin/bash", "-c"]
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists
ARG TORCH_VERSION=2.9.0
ARG TORCH_NPU_VERSION=2.9.0.post2
# torch_npu refuses a CUDA build of torch.
ARG TORCH_INDEX_URL
RUN python3 -m pip install --no-cache-dir "torch==${TORCH_VERSION}" \
    --index-url "${TORCH_INDEX_URL:?pass --build-arg TORCH_INDEX_URL with an index of the CPU builds of torch}"
RUN printf '%s\n' "torch==${TORCH_VERSION}" "torch-npu==${TORCH_NPU_VERSION}" >/opt/paired.txt \
    && python3 -m pip install --no-cache-dir -r /opt/paired.txt ninja pytest pyyaml setuptools wheel

# The published wheel needs glibc 2.38, and this image has 2.35.
FROM torch AS adapter
RUN apt-get update && apt-get install -y --no-install-recommends cmake git make
ARG ADAPTER_REPOSITORY=https://github.com/tile-ai/tilelang-ascend.git
ARG ADAPTER_COMMIT=95acbd7f7283f57f228aa4d016742ea165c03b84
WORKDIR /src
RUN git clone "${ADAPTER_REPOSITORY}" . && git checkout "${ADAPTER_COMMIT}"
# There is no driver during a build, so torch must not load torch_npu.
RUN source /usr/local/Ascend/ascend-toolkit/set_env.sh \
    && PIP_CONSTRAINT=/opt/paired.txt TORCH_DEVICE_BACKEND_AUTOLOAD=0 bash build_wheel_ascend.sh

FROM torch
COPY --from=adapter /src/dist /dist
# The first import compiles a wrapper into the package, which is read-only in a sandbox.
RUN python3 -m pip install --no-cache-dir -c /opt/paired.txt /dist/*.whl \
    && source /usr/local/Ascend/ascend-toolkit/set_env.sh \
    && TORCH_DEVICE_BACKEND_AUTOLOAD=0 python3 -c "import tilelang"
ENV ACL_OP_INIT_MODE=1

COPY deploy/docker/install-runner /usr/local/bin/
COPY worker/npuq_base /opt/npuq/npuq_base
COPY worker/npuq_emulator /opt/npuq/npuq_emulator
COPY worker/npuq_runner /opt/npuq/npuq_runner
RUN install-runner
