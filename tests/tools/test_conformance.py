from tools.conformance import run

DEFINES_A_KERNEL = "# with T.Kernel(1):\n"
LACKING = DEFINES_A_KERNEL + "import torch_npu\ntorch_npu.{}()\n"
FILES = {
    "sized.py": "import torch\nfrom library import ONE\nN = 1\nassert torch.equal(torch.ones(N), ONE.expand(2))\n",
    "library.py": DEFINES_A_KERNEL + "import torch\nONE = torch.ones(1)\n",
    "notes.py": "raise SystemExit(1)\n",
    "a.py": LACKING.format("npu_rare"),
    "b.py": LACKING.format("npu_common"),
    "c.py": LACKING.format("npu_common"),
}


def test_prints_each_verdict_and_the_missing_operations_by_frequency(tmp_path, monkeypatch, capsys):
    folder = tmp_path / "examples"
    folder.mkdir()
    for name, source in FILES.items():
        (folder / name).write_text(source)
    monkeypatch.setattr(run, "CASES", {"examples/sized.py": {"params": {"N": 2}}, "library.py": {"library": True}})

    monkeypatch.setattr(run, "EXPECTED", {"unsupported": {"[ab].py": "It needs an operator."}})

    assert run.main([str(folder)]) == 1

    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert {words[3]: words[0] for words in lines if words[2:3] == ["s"]} == {
        "examples/a.py": "unsupported",
        "examples/b.py": "unsupported",
        "examples/c.py": "unsupported",
        "examples/sized.py": "passed",
    }
    assert [" ".join(words) for words in lines if "not" in words and words[0].endswith(".py")] == [
        "examples/c.py is unsupported, not passed"
    ]
    assert lines[-2:] == [["2", "torch_npu.npu_common"], ["1", "torch_npu.npu_rare"]]
