"""Made-up outcomes that fill every section of a page, including those that only an NPU would."""

import random

from npuq.models.job import Event
from npuq.models.outcome import Outcome
from npuq.models.request import File, Options, Submission

MARKUP = "<img src=x onerror=alert(1)>\"'><script>alert(2)<∕script>{{7*7}}`<b id=injected>`"


def latency(median, method="device events"):
    generator = random.Random(median)
    samples = sorted(generator.gauss(median, median / 20) for _ in range(100))
    return {
        "median_us": median,
        "min_us": samples[0],
        "p90_us": samples[90],
        "samples": 100,
        "method": method,
        "samples_us": samples,
    }


def full_outcome(text):
    """`text` is in every field that takes any."""
    kernel = {
        "name": text,
        "shapes": [[256, text]],
        "launches": 3,
        "compile": {"reached": text, "seconds": 1.5, "log": text},
        "source": f"{text}.cpp",
        "memory": {"l1": {"used": 2**18, "limit": 2**19}, text: {"used": 300_000, "limit": 221_184}},
        "latency": latency(40, text),
        "reference_latency": latency(60),
        "speedup": 1.5,
        "throughput": {"tflops": 120, "peak_tflops": 320, "gb_per_s": 700},
        "pipes": {"cube": 0.8, text: 0.25},
        "other_shapes": [{"shapes": [[512, text]], "launches": 1, "latency": latency(75)}],
    }
    check = {
        "passed": False,
        "mismatched": 3,
        "total": 12,
        "file": f"{text}.py",
        "line": 2,
        "name": text,
        "worst": {"index": [1, 1], "actual": text, "expected": 1.0},
        "error_map": {"cell": [1, 1], "rows": ["....", ".x..", "..uu"]},
    }
    finding = {"code": text, "severity": "error", "message": text, "file": f"{text}.py", "line": 2, "source": text}
    return Outcome(
        verdict="mismatch",
        summary=f"{text}.py:2: {text}",
        ran_on={"kind": "npu", "soc": text, "worker": text, "versions": {text: text}},
        kernels=[kernel],
        comparisons=[{"name": text, "latency": latency(90), "baseline": text, "baseline_latency": latency(180)}],
        tests=[{"name": text, "outcome": "failed", "message": text}, {"name": "test_small", "outcome": text}],
        checks=[check, {"passed": False, "message": text}, {"passed": True, "total": 4, "max_abs_error": 1e-4}],
        findings=[finding, finding | {"severity": text, "file": "helper.py", "line": 1}],
        artifacts=[{"name": f"{text}.cpp", "bytes": 10}],
        timings={"running": 1.0, "compiling": 2.0, text: 0.5},
    )


def submission(text, **params):
    files = [File(path="helper.py", content=b"size = 1\n")]
    options = Options(setup=text, args=[text])
    source = f"import helper\nprint({text!r})\n"
    return Submission(path=f"{text}.py", source=source, files=files, params={text: text} | params, options=options)


def finish_in_full(store, worker, text):
    """Finish the next job, with `text` in its log and artifact too."""
    lease = worker.claim()
    artifacts = {f"{text}.cpp": f"// {text}\nint size = {lease.spec.params.get('m')};\n".encode()}
    store.leases.finish(lease, full_outcome(text), artifacts, [Event(type="log", text=f"{text}\n")])
    return lease.job
