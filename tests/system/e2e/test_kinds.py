"""Each kind of job's example, through the client and through a plain HTTP form."""

import json

import httpx
import pytest

from npuq import Options
from tests.support.helpers import KERNELS
from tests.support.runner_fixtures import TRITON

KINDS = {
    "function": (["axpy.py"], {"entry": "check"}, {"rows": 16}),
    "kernel": (["bias_gelu.py"], {"kernel": "bias_gelu", "reference": "reference"}, {"rows": 100, "columns": 512}),
    "model": (["kernelbench/solution.py", "kernelbench/problem.py"], {"model": "problem.py"}, {"rows": 100}),
    "pytest": (["test_axpy.py", "axpy.py"], {"pytest": True}, {}),
}
KINDS |= {"triton": (["triton_add.py"], {}, {"size": 5000})} if TRITON.is_dir() else {}

pytestmark = pytest.mark.parametrize(("files", "options", "params"), KINDS.values(), ids=KINDS)


def test_through_the_client(pool, files, options, params):
    with pool.client() as client:
        right = client.submit(KERNELS / files[0], options=Options(**options), **params)
        misspelt = client.submit(KERNELS / files[0], options=Options(**options), **params, rwos=8)
        assert (right.result().verdict, right.snapshot.kernels[0].launches > 0) == ("passed", True)
        assert (misspelt.result().verdict, "rwos" in misspelt.snapshot.summary) == ("invalid", True)


def test_through_a_form(pool, files, options, params):
    reply = httpx.post(
        f"{pool.url}/api/v1/jobs",
        headers={"Authorization": f"Bearer {pool.token}"},
        files=[("file", ((KERNELS / name).name, (KERNELS / name).read_bytes())) for name in files],
        data=params | {"options": json.dumps(options)},
        trust_env=False,
    )
    assert reply.status_code == 201, reply.text
    with pool.client() as client:
        assert client.job(reply.json()["id"]).result().verdict == "passed"
