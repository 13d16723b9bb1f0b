"""Made-up outcomes that fill every section of a page, including those that only an NPU would."""

import json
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


def trace(text):
    lane = {"pid": 1, "tid": 100}
    names = {"process_name": f"{text} of block 0", "thread_name": text}
    bar = {"ph": "X", "name": text, "dur": 1.0, "args": {"file": f"{text}.py", "line": 2}}
    events = [{"ph": "M", "name": name, "args": {"name": value}} for name, value in names.items()]
    return {"traceEvents": [each | lane for each in (*events, bar | {"ts": 0.0}, bar | {"ts": 2.0})]}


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
        "work": {
            "soc": text,
            "blocks": 3,
            "cores": 2,
            "waves": 2,
            "last_wave_fill": 0.5,
            "flops": 10**9,
            "padding": 0.1,
        }
        | dict.fromkeys(("global_read_bytes", "global_write_bytes", "unique_bytes"), 10**6),
        "estimate": {"bound_us": 4.0, "peak_tflops": 320.0, "memory_gb_per_s": 1600.0, "cache_gb_per_s": 9000.0},
    }
    wait = {"pipe": text, "line": 1, "for_pipe": text, "for_line": 2, "share": 0.5}
    ends = {"low_us": 5.0, "high_us": 9.0, "bottleneck": text, "waits": [wait], "timeline": f"{text}.json"}
    estimated = {"name": "other", "work": kernel["work"], "estimate": kernel["estimate"] | ends}
    streaming = estimated | {"work": kernel["work"] | {"flops": 0}}
    access = {"pipe": text, "writes": True, "file": f"{text}.py", "line": 1}
    hazard = {"buffer": text, "earlier": access, "later": access | {"line": 2}}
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
        kernels=[kernel, estimated, streaming],
        comparisons=[{"name": text, "latency": latency(90), "baseline": text, "baseline_latency": latency(180)}],
        tests=[{"name": text, "outcome": "failed", "message": text}, {"name": "test_small", "outcome": text}],
        checks=[check, {"passed": False, "message": text}, {"passed": True, "total": 4, "max_abs_error": 1e-4}],
        findings=[finding | {"hazard": hazard}, finding | {"severity": text, "file": "helper.py", "line": 1}],
        artifacts=[{"name": f"{text}.cpp", "bytes": 10}, {"name": f"{text}.json", "bytes": 10}],
        timings={"running": 1.0, "compiling": 2.0, text: 0.5},
    )


def submission(text, **params):
    files = [File(path="helper.py", content=b"size = 1\n")]
    options = Options(setup=text, args=[text], label={"note": text})
    source = f"import helper\nprint({text!r})\n"
    return Submission(path=f"{text}.py", source=source, files=files, params={text: text} | params, options=options)


def finish_in_full(store, worker, text):
    """Finish the next job, with `text` in its log and artifact too."""
    lease = worker.claim()
    artifacts = {f"{text}.cpp": f"// {text}\nint size = {lease.spec.params.get('m')};\n".encode()}
    artifacts[f"{text}.json"] = json.dumps(trace(text)).encode()
    store.leases.finish(lease, full_outcome(text), artifacts, [Event(type="log", text=f"{text}\n")])
    return lease.job
