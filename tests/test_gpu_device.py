"""The CUDA device and its kernels' own source, on the stand-in."""

import pytest
from gpu_harness import check_program, stand_in


def test_device_passes_its_checks():
    done = check_program("check_device", env=stand_in())
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("dropped", "check"),
    [("__syncthreads", "large_shapes*"), ("cudaEventSynchronize", "input_survives*")],
)
def test_stand_in_notices_a_missing_wait(dropped, check):
    done = check_program("check_device", check, env=stand_in(STAND_IN_DROP=dropped))
    assert done.returncode == 1 and "FAILED" in done.stdout + done.stderr
