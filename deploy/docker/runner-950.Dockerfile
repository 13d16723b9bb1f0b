# The sandbox for the Ascend 950: mainline TileLang on Huawei's CANN image, 9.2 or later. It has not been built on one.
# CANN, torch and torch_npu go together: change them as one, by torch_npu's compatibility table.
ARG CANN_REPOSITORY=ascendai/cann
ARG CANN_IMAGE=${CANN_REPOSITORY}:9.2.0-950-ubuntu22.04-py3.12
FROM ${CANN_IMAGE}
SHELL ["/bin/bash", "-c"]

ARG TORCH_VERSION=2.12.0
ARG TORCH_NPU_VERSION=2.12.0.post3
ARG TILELANG_VERSION=0.1.16
# torch_npu refuses a CUDA build of torch.
ARG TORCH_INDEX_URL
RUN python3 -m pip install --no-cache-dir "torch==${TORCH_VERSION}" \
    --index-url "${TORCH_INDEX_URL:?pass --build-arg TORCH_INDEX_URL with an index of the CPU builds of torch}"
RUN python3 -m pip install --no-cache-dir "torch==${TORCH_VERSION}" "torch-npu==${TORCH_NPU_VERSION}" \
    "tilelang==${TILELANG_VERSION}" ninja pytest pyyaml safetensors setuptools wheel
# For target="pto". The `ptoas` on PyPI is too old, and lacks PTODSL.
ARG PTOAS_WHEEL
RUN [ -z "$PTOAS_WHEEL" ] || { python3 -m pip install --no-cache-dir "$PTOAS_WHEEL" && command -v ptoas; }
# A host on UnifiedBus mounts libraries there. They come last, so that they cover none of the image's.
ENV LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+${LD_LIBRARY_PATH}:}/usr/lib64

COPY deploy/docker/install-runner deploy/docker/compile_kernel.py /usr/local/bin/
COPY worker/npuq_base /opt/npuq/npuq_base
COPY worker/npuq_emulator /opt/npuq/npuq_emulator
COPY worker/npuq_runner /opt/npuq/npuq_runner
COPY worker/npuq_worker/doctor/kernels/mainline.py /opt/self-test/
RUN install-runner
RUN source /usr/local/Ascend/ascend-toolkit/set_env.sh \
    && python3 /usr/local/bin/compile_kernel.py /opt/self-test/mainline.py Ascend950PR_9589
