# The sandbox for the Ascend 950: mainline TileLang on Huawei's CANN image. This file has not been built or run.
# CANN, torch and torch_npu go together: change them as one, by torch_npu's compatibility table.
ARG CANN_IMAGE=ascendai/cann:9.1.0-950-ubuntu22.04-py3.12
FROM ${CANN_IMAGE}

RUN apt-get update && apt-get install -y --no-install-recommends g++ lld && rm -rf /var/lib/apt/lists

ARG TORCH_VERSION=2.12.0
ARG TORCH_NPU_VERSION=2.12.0
ARG TILELANG_VERSION=0.1.16
# torch_npu refuses a CUDA build of torch.
ARG TORCH_INDEX_URL
RUN python3 -m pip install --no-cache-dir "torch==${TORCH_VERSION}" \
    --index-url "${TORCH_INDEX_URL:?pass --build-arg TORCH_INDEX_URL with an index of the CPU builds of torch}"
RUN python3 -m pip install --no-cache-dir "torch==${TORCH_VERSION}" "torch-npu==${TORCH_NPU_VERSION}" \
    "tilelang==${TILELANG_VERSION}" ninja pytest pyyaml setuptools wheel

COPY deploy/docker/install-runner /usr/local/bin/
COPY worker/npuq_base /opt/npuq/npuq_base
COPY worker/npuq_emulator /opt/npuq/npuq_emulator
COPY worker/npuq_runner /opt/npuq/npuq_runner
RUN install-runner
