"""The CUDA device and its kernels' own source, on the stand-in."""

import pytest
from gpu_harness import CHECKS, execute, stand_in
from harness import ROOT

BARRIERS = [
    f"{path.name}:{number}"
    for path in sorted((ROOT / "runtime/cuda/kernels").glob("*.cu*"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if "__syncthreads()" in line
]


def without(call):
    """A failed check jumps past its cleanup, so here leaks mean nothing."""
    return stand_in(STAND_IN_DROP=call, ASAN_OPTIONS="detect_leaks=0")


def test_device_passes_its_checks():
    done = execute([CHECKS / "check_device"], stand_in())
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("barrier", BARRIERS)
def test_a_kernel_fails_without_any_one_barrier(barrier):
    done = execute([CHECKS / "check_device", "large_shapes*"], without(barrier))
    assert done.returncode == 1 and ("other bits" in done.stderr or ", not " in done.stderr)


def test_input_is_spoilt_without_the_wait_for_staging():
    done = execute([CHECKS / "check_device", "input_survives*"], without("cudaEventSynchronize"))
    assert done.returncode == 1 and "memcmp" in done.stderr
