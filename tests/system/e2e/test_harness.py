"""What a training harness and a coding agent use."""

import asyncio
import itertools
import sys

import pytest

from npuq import InvalidJob, Options, Refused, Source
from npuq.evaluation import Evaluation, Score
from npuq.models.job import Result
from npuq.models.kernel import Comparison
from npuq.solutions import matched
from tests.support.cli_fixtures import Command
from tests.support.helpers import KERNELS, wait_until

RIGHT, PROBLEM = ((KERNELS / "kernelbench" / name).read_text() for name in ("solution.py", "problem.py"))
WRONG = RIGHT.replace("* scale[j]", "+ scale[j]")
FIXED_SIZE = PROBLEM.replace("rows = 64\n", "").replace("rows", "2")


@pytest.fixture
def client(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pool.client() as connected:
        yield connected


def test_texts_are_evaluated_and_a_parameter_shrinks_the_problems_that_have_it(client):
    solutions = {"a": RIGHT, "a_again": WRONG, "b": f"Here:\n```python\n{RIGHT}```", "b_refusal": "I cannot."}
    evaluation = client.evaluate(solutions, {"a": PROBLEM, "b": FIXED_SIZE}, options=Options(strict=True), rows=4)
    found = {each.path: (each.verdict, [kernel.shapes[0][0] for kernel in each.kernels]) for each in evaluation}
    assert found == {
        "solutions/a.py": ("passed", [4]),
        "solutions/a_again.py": ("mismatch", [4]),
        "solutions/b.py": ("passed", [2]),
        "solutions/b_refusal.py": ("compile_error", []),
    }
    assert (evaluation.pass_rate, evaluation.fast_p, evaluation.verdicts["passed"]) == (0.5, None, 2)


def test_an_evaluation_can_be_awaited_and_outlasts_an_answer_that_is_too_large(client, cli, caplog):
    path = cli.write("answer.py", RIGHT)

    async def evaluate():
        return await client.evaluate([path, "#" * 2**25 + "\n"], FIXED_SIZE, misspelt=1)

    assert asyncio.run(evaluate()).verdicts == {"passed": 1, "invalid": 1}
    assert "No pair had the parameter misspelt" in caplog.text


def test_an_endless_supply_is_read_as_room_comes_and_leaving_cancels_the_rest(client):
    numbers, label = itertools.count(), {"batch": "endless"}
    for _ in client.evaluate(
        (f"raise ValueError({each})\n" for each in numbers), FIXED_SIZE, options=Options(label=label)
    ):
        break
    assert next(numbers) == 16
    wait_until(lambda: {job.snapshot.state for job in client.jobs(label=label)} == {"done"}, "the jobs to end")
    assert client.jobs(label=label, verdict="cancelled")


def test_a_full_quota_is_waited_for(client):
    refusals = iter([True, False, True, True, False])

    def submit(solution, problem):
        if next(refusals):
            raise Refused("Too many of your jobs are waiting.", 429)
        return client.submit(solution)

    evaluation = Evaluation(matched(["A = 1\n", "B = 2\n"], PROBLEM), submit, devices=1)
    assert sorted(each.path for each in evaluation) == ["solution_0.py", "solution_1.py"]


def test_solutions_find_their_problems(lone_cli, monkeypatch):
    monkeypatch.chdir(lone_cli.folder)
    problem, solution = lone_cli.write("bench/level1/19_ReLU.py", PROBLEM), lone_cli.write("new/19_ReLU.md", RIGHT)
    for solutions in ("new", [solution], {"level_1_problem_19_sample_0": RIGHT}, Source(RIGHT, "19_ReLU.py")):
        assert [each.absolute() for _, each in matched(solutions, "bench")] == [problem]
    assert [each.text for _, each in matched([RIGHT, WRONG], [PROBLEM, FIXED_SIZE])] == [PROBLEM, FIXED_SIZE]
    for solutions, problems in (([RIGHT], [PROBLEM] * 2), ({"other": RIGHT}, "bench")):
        with pytest.raises(InvalidJob, match="problem"):
            list(matched(solutions, problems))


def test_fast_p_counts_right_solutions_among_all():
    def result(verdict, speedup):
        timed = Comparison.model_construct(name="ModelNew", speedup=speedup)
        return Result.model_construct(verdict=verdict, comparisons=[timed])

    score = Score([result("passed", 1.2), result("passed", 0.7), result("mismatch", 3), result("passed", None)])
    assert score.fast_p == {"0": 0.75, "0.5": 0.5, "1": 0.25, "1.5": 0, "2": 0}


def test_the_skill_is_installed_at_the_projects_root_and_replaces_only_itself(lone_cli):
    (lone_cli.folder / ".git").mkdir()
    inside = Command(lone_cli.write("src/a.py", "").parent, lone_cli.environment)
    page, installed = inside("skill").stdout, lone_cli.folder / ".claude/skills/npuq/SKILL.md"
    for _ in range(2):
        inside("skill", "--install")
    assert (installed.read_text(), page.startswith("---\nname: npuq\n")) == (page, True)
    installed.write_text("My own notes")
    inside("skill", "--install", code=2)
    assert installed.read_text() == "My own notes"


def test_a_finding_is_explained(lone_cli):
    assert "--ignore pipe_hazard" in lone_cli("explain", "pipe_hazard").stdout
    assert "Did you mean read_race?" in lone_cli("explain", "reed_race", code=2).stderr


def test_a_client_with_no_torch_lists_the_operations_of_its_pool(cli):
    alone = "import npuq.cli, npuq.cli.extras as extras; extras.missing = str; npuq.cli.main()"
    listed = Command(cli.folder, cli.environment, (sys.executable, "-c", alone))("operations", "ADD").stdout.split()
    assert {"T.simd.vadd", "T.atomic_add", "T.tile.add", "arith.addf", "torch_npu.npu_add_rms_norm"} <= set(listed)
    assert "T.gemm" not in listed
