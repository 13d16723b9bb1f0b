"""The tensors that come back as artifacts: the outputs that were asked for, and the evidence of a mismatch."""

from collections.abc import Mapping

import torch

from npuq_base.findings import Code
from npuq_runner import tensor_files
from npuq_runner.errors import Invalid
from npuq_runner.job import Job
from npuq_runner.runs.trials.trial import Trial

_HEADER_BYTES = 1 << 14


def require_room_for_outputs(job: Job, size: int) -> None:
    if size > _room(job):
        raise Invalid(Code.OUTPUTS_TOO_LARGE, f"The outputs cannot be kept: {_over_the_limit(job, size)}")


def keep_outputs(job: Job, trial: Trial) -> None:
    outputs = {output.name: output.actual for output in trial.outputs}
    require_room_for_outputs(job, _size(outputs))
    tensor_files.save(job.request.out / "outputs.safetensors", outputs)


def keep_mismatch(job: Job, trial: Trial) -> None:
    """The inputs have their plain names, so that `--inputs` can take this very file."""
    tensors = dict(trial.given)
    for output in trial.outputs:
        tensors[f"{output.name}.actual"] = output.actual
        if output.expected is not None:
            tensors[f"{output.name}.expected"] = output.expected
    if (size := _size(tensors)) <= _room(job):
        tensor_files.save(job.request.out / "mismatch.safetensors", tensors)
    else:
        job.reporter.note(Code.ARTIFACTS_DROPPED, f"The tensors that differ are not kept: {_over_the_limit(job, size)}")


def _size(tensors: Mapping[str, torch.Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def _room(job: Job) -> int:
    taken = sum(path.stat().st_size for path in job.request.out.rglob("*") if path.is_file())
    return job.request.artifact_bytes - taken - _HEADER_BYTES


def _over_the_limit(job: Job, size: int) -> str:
    limit = job.request.artifact_bytes
    return f"they take {size:,} bytes, and all artifacts may take {limit:,} (NPUQ_MAX_ARTIFACT_BYTES)."
