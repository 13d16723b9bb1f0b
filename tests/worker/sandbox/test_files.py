"""A job's files, artifacts and build cache."""

import pytest

from npuq.models.request import File
from npuq_worker.stages import Task, execute
from tests.support.runner_fixtures import Recorder, run_in


@pytest.fixture
def sandbox(make_sandbox):
    return make_sandbox()


def test_the_files_are_the_working_directory(sandbox):
    files = [
        File(path="src/job.py", content=b"os.system('./tool; wc -c < data/big')"),
        File(path="tool", content=b"#!/bin/sh\necho ran", executable=True),
        File(path="data/big", content=bytes(range(256)) * 20_000),
    ]
    recorder = Recorder()
    execute(sandbox, Task(kind="emulator", path="src/job.py", files=files), recorder)
    assert recorder.log == "ran\n5120000\n"


@pytest.mark.parametrize("name", ["../../outside", "a/../../../outside", "{folder}/outside", "job.py/below", "x" * 300])
def test_a_file_that_cannot_lie_in_the_folder_makes_the_job_invalid(sandbox, tmp_path, name):
    ran = run_in(sandbox, "print('ran')", files={name.format(folder=tmp_path): "text"})
    assert (ran.verdict, ran.log) == ("invalid", "")
    assert not (tmp_path / "outside").exists()
    assert run_in(sandbox, "print(list(request.root.parents[1].glob('outside')))").log == "[]\n"


def test_artifacts_whose_names_clean_alike_are_all_kept(sandbox):
    names = [b"caf\xe9", b"caf\xe8", b"a\tb.txt", b"a_b.txt", b"\xff" * 255, b"\xfe" * 255]
    ran = run_in(sandbox, f"for name in {names}: open(os.environb[b'NPUQ_OUT'] + b'/' + name, 'wb').write(name)")
    assert sorted(ran.files.values()) == sorted(names)
    assert max(len(name.encode()) for name in ran.files) == 255


def test_artifacts_survive_a_crash(sandbox):
    source = """
        (request.out / "plog").mkdir()
        (request.out / "plog" / "日志.txt").write_text("kept")
        open(os.environb[b"NPUQ_OUT"] + b"/odd\\n\\xff", "w").close()
        os.abort()
    """
    ran = run_in(sandbox, source)
    assert ran.files == {"odd__": b"", "plog/日志.txt": b"kept"}
    assert [(artifact.name, artifact.bytes) for artifact in ran.artifacts] == [("odd__", 0), ("plog/日志.txt", 4)]


def test_collecting_follows_no_links_and_opens_no_pipes(sandbox):
    source = """
        (request.out / "plain").write_text("kept")
        (request.out / "file").symlink_to(request.root / "job.py")
        (request.out / "folder").symlink_to(request.root)
        os.mkfifo(request.out / "pipe")
    """
    assert run_in(sandbox, source).files == {"plain": b"kept"}
    assert run_in(sandbox, "request.out.rmdir()\nrequest.out.symlink_to(request.root)").files == {}


def test_artifacts_past_the_limit_are_named_and_left_out(sandbox):
    ran = run_in(sandbox, "(request.out / 'big').write_bytes(bytes(2 << 20))\n(request.out / 'small').touch()")
    assert list(ran.files) == ["small"]
    assert "1 MiB" in ran.finding("artifacts_dropped").message
    assert "big" in ran.finding("artifacts_dropped").message
    many = run_in(sandbox, "for number in range(30):\n    (request.out / str(number)).touch()")
    assert len(many.files) == 10
    assert "15 more" in many.finding("artifacts_dropped").message


def test_a_jobs_folder_goes_with_it_however_it_was_left(sandbox):
    source = """
        import tempfile
        print(request.root.parent, end="")
        assert tempfile.gettempdir().startswith(str(request.root.parent))
        assert os.path.expanduser("~").startswith(str(request.root.parent))
        os.chdir(request.scratch)
        for _ in range(2500):
            os.mkdir("d")
            os.chdir("d")
        request.scratch.chmod(0)
    """
    ran = run_in(sandbox, source)
    assert ran.verdict == "unverified"
    assert run_in(sandbox, f"print(os.path.lexists({ran.log!r}))").log == "False\n"


def test_each_user_has_one_cache_in_all_sandboxes_of_a_toolchain(make_sandbox):
    first, second = make_sandbox(), make_sandbox()
    listing = "print(os.listdir(request.cache))"
    run_in(first, "(request.cache / 'built').touch(mode=0o600)", user="ann")
    assert run_in(second, listing, user="ann").log == "['built']\n"
    assert run_in(second, listing, user="../ann").log == "[]\n"
    assert run_in(second, listing, user="ann", soc="another").log == "[]\n"


@pytest.mark.parametrize(
    "write",
    [
        "(request.cache / str(number)).write_bytes(block)",
        "(request.cache.parent / str(number)).write_bytes(block)",
        "locked = Path(tempfile.mkdtemp(dir=request.cache)); (locked / 'a').write_bytes(block); locked.chmod(0)",
        "held.append(tempfile.TemporaryFile(dir=request.cache)); held[-1].write(block)",
        "[(request.cache / f'{number}-{other}').touch() for other in range(2048)]",
    ],
    ids=["plain", "beside", "locked", "nameless", "empty"],
)
def test_a_job_that_fills_its_cache_ends_and_the_cache_is_emptied(sandbox, write):
    if "parent" in write and sandbox.name == "process":
        pytest.skip("Landlock refuses it")
    source = f"""
        import tempfile, time
        from pathlib import Path
        block, held = bytes(8 << 20), []
        for number in range(8):
            {write}
        time.sleep(600)
    """
    ran = run_in(sandbox, source, timeout=60)
    assert (ran.verdict, ran.codes) == ("runtime_error", ["disk_limit"])
    assert (
        run_in(sandbox, "print(not any(request.cache.iterdir()) and not (request.cache / '../0').exists())").log
        == "True\n"
    )


def test_a_spoilt_cache_is_replaced(sandbox):
    run_in(sandbox, "request.cache.rmdir()\nrequest.cache.touch()")
    assert run_in(sandbox, "print(os.listdir(request.cache))").log == "[]\n"


def test_no_file_outgrows_the_scratch_space(sandbox):
    ran = run_in(sandbox, "open('sparse', 'w').truncate(64 << 20)")
    assert "File too large" in ran.log
