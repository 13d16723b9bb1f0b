"""Searches and gates, through a real pool."""

import json
import re
import subprocess

import npuq
from tests.support.helpers import KERNELS

MATMUL = (KERNELS / "cpu_matmul.py").read_text()


def test_a_search_has_a_winner_for_each_point_and_survives_a_misfit(cli, pool):
    cli.write("shapes.csv", "m;n\r\n128;256\r\n300;512\r\n")
    cli.write(
        "gemm.py",
        (KERNELS / "gemm_relu.py")
        .read_text()
        .replace("= 256, block_n", "= BLOCK, block_n")
        .replace("\n\n@", "\nBLOCK = 1\n@"),
    )
    done = cli(
        "submit", "gemm.py", "--points", "shapes.csv", "--sweep", "block=1024,256,64", "--save-best", "best.json"
    )
    assert [
        (each["point"], each["config"], each["by"]) for each in json.loads((cli.folder / "best.json").read_text())
    ] == [
        ({"m": 128, "n": 256}, {"block": 64}, "estimate"),
        ({"m": 300, "n": 512}, {"block": 64}, "estimate"),
    ]
    assert (done.stdout.count("best estimate"), "fastest" in done.stdout) == (2, False)
    [id] = re.findall(rf"Sweep (\w+) +{pool.url}/sweeps/\1", done.stdout)
    rows = cli("status", id, "--sort", "memory", "--wait").stdout.splitlines()[2:5]
    assert [row.split()[2:4] for row in rows] == [["64", "passed"], ["256", "passed"], ["1024", "compile_error"]]


def test_a_sweep_is_cancelled_by_its_id(cli):
    cli.write("slow.py", "import time\nN = 0\ntime.sleep(600)")
    [id] = re.findall(r"Sweep (\w+)", cli("submit", "slow.py", "--sweep", "n=1,2,3", "--detach").stderr)
    assert "Not yet done: 3." in cli("status", id).stdout
    assert [job["verdict"] for job in cli.json("cancel", id)] == ["cancelled"] * 3


def test_the_client_searches_too(pool):
    options = npuq.Options(device="cpu", points=[{"m": 32}, {"m": 64}])
    found = npuq.best(pool.client().sweep(KERNELS / "cpu_matmul.py", options=options, block=[16]))
    assert [(each["point"], each["by"], each["latency_us"] > 0) for each in found] == [
        ({"m": m}, "latency", True) for m in (32, 64)
    ]


def test_a_slower_commit_is_stopped_at_the_gate(cli):
    def commit(source, branch):
        cli.write("matmul.py", source)
        for words in (
            f"checkout -qB {branch}",
            "add matmul.py",
            "-c user.name=x -c user.email=x@example.com commit -qm x",
        ):
            subprocess.run(["git", *words.split()], cwd=cli.folder, check=True)

    subprocess.run(["git", "init", "-q"], cwd=cli.folder, check=True)
    gated = ("submit", "matmul.py", "--device", "cpu", "--baseline", "branch=trunk", "--fail-over", "latency=50")
    commit(MATMUL, "trunk")
    assert "founds the baseline branch=trunk" in cli(*gated).stderr
    commit(
        MATMUL.replace("T.grid(k, block, block)", "T.grid(k * 64, block, block)")
        .replace("step]", "step % k] / 64")
        .replace("B[step", "B[step % k"),
        "topic",
    )
    assert "Over the limit of 50%: latency of matmul.py::build.matmul 128x128" in cli(*gated, code=1).stderr

    [before], [after] = (cli.json("jobs", "--label", f"branch={name}") for name in ("trunk", "topic"))
    assert re.fullmatch("[0-9a-f]{40}", after["labels"]["commit"])
    [change] = [each for each in cli.json("compare", before["id"], after["id"]) if each["measure"] == "latency"]
    assert (change["before"], change["is_noise"]) == (before["kernels"][0]["latency"]["median_us"], False)
    table = cli("compare", after["id"], before["id"], "--markdown", "--fail-over", "latency=0").stdout
    assert re.search(
        r"^\| matmul.py::build.matmul \| 128x128, 128x128, 128x128 \| latency \| .* \| -\d+.\d% \|$", table, re.M
    )


def test_memory_and_traffic_gate_with_no_card(cli):
    source = (KERNELS / "gemm_relu.py").read_text()
    cli.write("gemm.py", source)
    cli("submit", "gemm.py", "--label", "release=7")
    cli.write("gemm.py", source.replace("block_m: int = 256", "block_m: int = 64"))
    gated = ("submit", "gemm.py", "--baseline", "release=7", "--fail-over")
    assert "limit on latency was not applied" in cli(*gated, "memory=0", "--fail-over", "latency=5").stderr
    assert "traffic of gemm.py::gemm_relu" in cli(*gated, "traffic=10%", code=1).stderr
    assert "Nothing was compared" in cli(*gated, "latency=5", code=3).stderr


def test_a_red_gate_is_red_in_junit_and_opens_once_it_is_accepted(cli):
    source = (KERNELS / "bias_gelu.py").read_text()
    gated = ("gate.py", "--rows=64", "--columns=256", "--label", "line=9", "--baseline", "line=9")
    gated += ("--fail-over", "memory=0", "--junit", "j.xml")
    cli.write("gate.py", source)
    assert cli.json("submit", *gated)["kernels"][0]["qualified_name"] == "gate.py::bias_gelu"
    cli.write("gate.py", source.replace("block_rows: int = 8", "block_rows: int = 32"))
    red = [cli.json("submit", *gated, code=1) for _ in range(2)][-1]
    assert (red["gate"], (cli.folder / "j.xml").read_text().count('<failure message="Over the limit')) == ("failed", 1)
    cli("status", red["id"], "--wait", code=1)
    cli("accept", red["id"])
    assert cli.json("submit", *gated)["gate"] == "passed"
