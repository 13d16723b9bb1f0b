# The sandbox for the Ascend A2 and A3: the tilelang-ascend adapter on Huawei's CANN image. It has not been built on
# one. For an A3, pass --build-arg CHIP=a3.
# CANN, torch and torch_npu go together: change them as one, by torch_npu's compatibility table.
ARG CHIP=910b
ARG CANN_REPOSITORY=ascendai/cann
ARG CANN_IMAGE=${CANN_REPOSITORY}:9.1.0-${CHIP}-openeuler24.03-py3.12
FROM ${CANN_IMAGE}
SHELL ["/bin/bash", "-c"]

ARG TORCH_VERSION=2.9.0
ARG TORCH_NPU_VERSION=2.9.0.post6
# torch_npu refuses a CUDA build of torch.
ARG TORCH_INDEX_URL
RUN python3 -m pip install --no-cache-dir "torch==${TORCH_VERSION}" \
    --index-url "${TORCH_INDEX_URL:?pass --build-arg TORCH_INDEX_URL with an index of the CPU builds of torch}"
# The adapter's wheel pins neither of the two.
RUN printf '%s\n' "torch==${TORCH_VERSION}" "torch-npu==${TORCH_NPU_VERSION}" >/opt/paired.txt \
    && python3 -m pip install --no-cache-dir -r /opt/paired.txt ninja pytest pyyaml safetensors setuptools wheel

# The script is there so that the pattern may match nothing.
COPY deploy/docker/install-adapter *.whl /opt/adapter/
ARG ADAPTER_WHEEL
RUN /opt/adapter/install-adapter "${ADAPTER_WHEEL}" --constraint /opt/paired.txt
# The first import compiles a wrapper into the package, which is read-only in a sandbox. It also shows a wrong glibc.
RUN source /usr/local/Ascend/ascend-toolkit/set_env.sh && TORCH_DEVICE_BACKEND_AUTOLOAD=0 python3 -c "import tilelang"
# For Triton kernels: a wheel of triton-ascend that fits this CANN and Python. PyPI's fits neither.
ARG TRITON_WHEEL
RUN [ -z "$TRITON_WHEEL" ] || python3 -m pip install --no-cache-dir --constraint /opt/paired.txt "$TRITON_WHEEL" pybind11
ENV ACL_OP_INIT_MODE=1

COPY deploy/docker/install-runner deploy/docker/compile_kernel.py /usr/local/bin/
COPY worker/npuq_base /opt/npuq/npuq_base
COPY worker/npuq_emulator /opt/npuq/npuq_emulator
COPY worker/npuq_runner /opt/npuq/npuq_runner
COPY worker/npuq_worker/doctor/kernels/adapter.py /opt/self-test/
RUN install-runner
ARG CHIP
RUN source /usr/local/Ascend/ascend-toolkit/set_env.sh \
    && python3 /usr/local/bin/compile_kernel.py /opt/self-test/adapter.py \
    "$([ "${CHIP}" = a3 ] && echo Ascend910_9391 || echo Ascend910B1)"
