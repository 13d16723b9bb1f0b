"""A build is used again only when nothing that went into it has changed."""

import pytest

from tests.runner.scripts import CHECK, with_add


@pytest.fixture
def compiles(cardless):
    """Whether a job calls the compiler, once the plain script has been built. It fails, to leave the cache as it is."""
    assert cardless.rehearse(with_add(), compile_only=True).verdict == "compiled"

    def compiles(source, scenario=None, **settings):
        cardless.reset()
        cardless.script(compiler_error="it was called", **scenario or {})
        job = cardless.rehearse(source, compile_only=True, **settings)
        assert job.verdict == ("compile_error" if cardless.journal("compile") else "compiled"), job
        return job.verdict == "compile_error"

    return compiles


def test_the_same_kernel_in_an_edited_script_hits(compiles):
    assert not compiles(with_add("print('edited')\n", CHECK))


def test_the_cache_survives_clear_cache(compiles):
    assert not compiles(with_add("tilelang.cache._ascend_dispatch_map['tvm_ffi'].clear_cache()\n", CHECK))


def test_a_changed_kernel_misses(compiles):
    assert compiles(with_add().replace("a[i] + b[i]", "a[i] - b[i]"))


def test_a_changed_pass_setting_misses(compiles):
    assert compiles(with_add("build({'tl.device_compile_flags': ['-DFAST']})"))


def test_a_changed_compiler_misses(compiles):
    assert compiles(with_add(), {"compiler_version": "stand-in clang version 16.0.0"})


def test_a_changed_cann_misses(cardless, compiles):
    version = cardless.folder / "version.info"
    before = version.read_text()
    version.write_text("Version=9.3.0\n")
    try:
        assert compiles(with_add())
    finally:
        version.write_text(before)


def test_another_soc_misses(compiles):
    assert compiles(with_add(), soc="Ascend950DT_9582")


def test_another_user_misses(compiles):
    assert compiles(with_add(), user="someone else")


def test_a_file_that_the_compiler_did_not_read_changes_nothing(compiles):
    assert not compiles(with_add(), files={"helpers.h": "#define SCALE 2\n"})


def test_a_header_that_it_read_is_part_of_the_key(cardless, compiles):
    source = with_add("build({'tl.device_compile_flags': ['-include', 'scale.tpp']})")
    cardless.rehearse(source, files={"scale.tpp": "2"})
    assert [compiles(source, files={"scale.tpp": text}) for text in "23"] == [False, True]


def test_a_variable_of_the_job_misses(compiles):
    assert compiles(with_add(), env={"CPATH": "v3"})


def test_a_compiler_with_no_dependency_file_builds_and_is_not_cached(cardless, compiles):
    source = with_add("build({'tl.device_compile_flags': ['-DOLD']})")
    cardless.script(compiler_refuses_dependencies=1)
    assert cardless.rehearse(source, compile_only=True).verdict == "compiled"
    assert compiles(source)


def test_a_script_that_edits_the_generated_code_misses(compiles):
    edit = """
        from tilelang.ascend.callback import register_ascend_postproc_callback
        register_ascend_postproc_callback(lambda code, target: code + "// edited")
    """
    assert compiles(with_add(edit.rstrip(" "), CHECK))


def test_a_script_that_disables_the_cache_shares_builds_only_with_itself(cardless, compiles):
    source = with_add("tilelang.disable_cache()\n", CHECK)
    assert compiles(source)
    cardless.reset()
    cardless.rehearse(source)
    assert not compiles(source)
    assert compiles(f"{source}# Edited.\n")


def test_a_damaged_entry_is_not_used(cardless, compiles):
    libraries = {path: path.read_bytes() for path in (cardless.folder / "builds").rglob("executable.so")}
    for library in libraries:
        library.write_bytes(b"torn")
    try:
        job = cardless.rehearse(with_add(), compile_only=True)
    finally:
        for library in libraries:
            if library.read_bytes() == b"torn":
                library.write_bytes(libraries[library])
    assert (job.verdict, job.kernels[0].compile.cached) == ("compiled", False), job
    assert not compiles(with_add())


SCALED = """
import os, tilelang, torch, tilelang.language as T
{before}
@tilelang.jit(out_idx=[-1], target="c", compile_flags={flags})
def build():
    @T.prim_func
    def double(X: T.Tensor((8,), "float32"), Y: T.Tensor((8,), "float32")):
        with T.Kernel(1):
            T.import_source({text!r})
            for j in T.serial(8):
                Y[j] = T.call_extern("float32", "scale", X[j])
    return double
x = torch.randn(8)
torch.testing.assert_close(build()(x), 2 * x)
"""
TWO, THREE = (f'extern "C" float scale(float x) {{ return {factor} * x; }}' for factor in (2, 3))
DECLARED = 'extern "C" float scale(float);'
BOTH = {"a/s.h": TWO, "b/s.h": THREE}
ARCHIVE = "g++ -c -fPIC s.cc && ar rc libs.a s.o"
CHANGES = {
    "sent": ({"files": {"s.h": TWO}}, {"files": {"s.h": THREE}}),
    "written": [{"before": f"open('s.h', 'w').write({text!r})"} for text in (TWO, THREE)],
    "picked": [{"files": BOTH, "before": f"os.environ['CPATH'] = {name!r}"} for name in "ab"],
    "shadowed": [{"flags": ["-Ib", "-Ia"], "files": files} for files in ({"a/s.h": TWO}, BOTH)],
    "optional": [
        {"text": f'#if __has_include("b/s.h")\n{THREE}\n#else\n{TWO}\n#endif\n', "files": files} for files in ({}, BOTH)
    ],
    "second source": [{"text": DECLARED, "flags": ["s.cc"], "files": {"s.cc": text}} for text in (TWO, THREE)],
    "library": [
        {"text": DECLARED, "flags": ["-L.", "-ls"], "setup": ARCHIVE, "files": {"s.cc": text}} for text in (TWO, THREE)
    ],
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_real_compiler_builds_again_when_what_it_read_has_changed(run_job, change):
    def run(before="", flags=("-I.",), text='#include "s.h"', **options):
        source = SCALED.format(before=before, flags=list(flags), text=text)
        return run_job(source, device="cpu", user=change, **options)

    right, wrong = CHANGES[change]
    jobs = [run(**each) for each in (right, right, wrong)]
    assert [job.verdict for job in jobs] == ["passed", "passed", "mismatch"], jobs
    assert jobs[1].kernels[0].compile.cached == (change not in ("optional", "second source"))
