"""What `tools/dev gpu-test` runs and the GPU benchmark counts, on the stand-in."""

import re
import sys

import pytest
from gpu_harness import execute, stand_in
from harness import BUILD, PROGRAM, ROOT, SANITIZED, THOROUGH


def report(folder, *parts, **settings):
    flags = ["--report", folder / "report.md", "--program", ROOT / "tests/gpu/model.pir", "--timeout", 4]
    env = stand_in("nccl", PIPESPLIT_BUILD=BUILD, PYTHONPATH=ROOT / "tools/bench", **settings)
    done = execute([sys.executable, ROOT / "tests/gpu/report.py", *flags, *parts], env)
    assert done.stdout == (folder / "report.md").read_text(), done.stderr
    return done


def test_the_checks_pass(tmp_path):
    done = report(tmp_path, "mesh", "resume", *(["kernels", "stages", "killed"] if THOROUGH else []))
    assert done.returncode == 0 and f"{12 if THOROUGH else 4} ok, 0 failed" in done.stdout, done.stdout


def test_it_goes_on_past_a_failure(tmp_path):
    done = report(tmp_path, "resume", "mesh", STAND_IN_NETWORK_DOWN=1)
    assert done.returncode == 1 and "1 ok, 3 failed" in done.stdout and "network error" in done.stdout


def test_it_stops_where_there_is_no_driver(tmp_path):
    done = report(tmp_path, STAND_IN_DRIVER=0)
    assert done.returncode == 1 and "no NVIDIA driver" in done.stdout and "0 ok, 1 failed" in done.stdout


def test_kernel_times_count_a_products_work(tmp_path):
    (tmp_path / "p.pir").write_text(
        "%x = input : f32[5, 7]\n%w = param : f32[3, 7]\n%y = linear(%x, %w)\n%z = tanh(%y)\noutput(%z)\n"
    )
    command = [PROGRAM, "run", tmp_path / "p.pir", "--data", "random", "--steps", 2, "--device", "cuda"]
    assert execute(command, stand_in(PIPESPLIT_KERNEL_TIMES=tmp_path / "times")).returncode == 0
    product, tanh = sorted(line.split("\t") for line in (tmp_path / "times").read_text().splitlines())
    assert product[:5] == ["linear", "cuBLAS", "2", str(2 * 4 * (35 + 21 + 15)), str(2 * 2 * 5 * 7 * 3)]
    assert tanh == ["tanh", "formula_kernel", "2", "240", "0", "2000"]  # the stand-in's launch takes 1000 ns
    refused = execute(command, stand_in(PIPESPLIT_KERNEL_TIMES=tmp_path / "absent" / "times"))
    assert refused.returncode == 1 and "absent/times" in refused.stderr


@pytest.mark.parametrize(("rows", "is_copied"), [(128, True), (8, False)])
def test_large_products_get_aligned_rows(rows, is_copied, tmp_path):
    (tmp_path / "p.pir").write_text(f"""%x = input : f32[{rows}, 128]
%w = param : f32[131, 128]
%y = linear(%x, %w)
%loss = sum(%y)
minimize(%loss) {{optimizer = "sgd", lr = 0.1}}
""")
    command = [
        PROGRAM,
        "run",
        tmp_path / "p.pir",
        "--data",
        "random",
        "--precision",
        "bf16",
        "--device",
        "cuda",
    ]
    done = execute(command, stand_in(STAND_IN_LOG=1, STAND_IN_DRY=1))
    assert done.returncode == 0 and ("not aligned" not in done.stderr) == is_copied


@pytest.mark.skipif(SANITIZED, reason="it only counts, which a sanitized build need not do again")
def test_gpt2s_work_allows_half_a_million_tokens_a_second():
    done = execute([sys.executable, ROOT / "tools/bench/bench_gpu.py"], stand_in(PIPESPLIT_BUILD=BUILD))
    tokens = re.search(r"An estimate.* at most ([\d,]+) tokens", done.stdout)
    assert tokens, done.stdout + done.stderr
    # Six FLOPs for each weight and token, at the peak rate, would allow 1.33 million.
    assert 500_000 <= int(tokens[1].replace(",", "")) < 1_330_000
