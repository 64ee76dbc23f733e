"""Paddle's 1F1B pass against ours, on one rank's training program of 10,000 ops."""

import ctypes
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PIPESPLIT_BUILD", ROOT / "build"))
OPS, PP, STAGE, MICRO_BATCHES = 10_000, 4, 1, 8
ATTRS = {"pp_degree": PP, "pp_stage": STAGE, "num_micro_batches": MICRO_BATCHES}


class Layout(ctypes.Structure):
    """The start of ps_layout."""

    _fields_ = [("size", ctypes.c_size_t), ("pp", ctypes.c_int), ("micro_batches", ctypes.c_int)]


def build_program() -> Any:
    """A middle stage of linear and tanh layers, with SGD. A layer has ten ops in all."""
    import paddle

    paddle.enable_static()
    main, layers = paddle.static.Program(), OPS // 10
    with paddle.static.program_guard(main, paddle.static.Program()):
        y = x = paddle._C_ops.recv_v2([4, 8], paddle.float32, 0, 1, True, False)
        x.stop_gradient = False
        for _ in range(layers):
            y = paddle.tanh(paddle.nn.Linear(8, 8)(y))
        paddle._C_ops.send_v2(y, 2, 1, True, False)
        block = main.global_block()
        rate = paddle.full([], 0.1)
        forward_end, parameters = block.num_ops(), block.all_parameters()
        seed = paddle._C_ops.recv_v2([4, 8], paddle.float32, 0, 3, True, False)
        *gradients, dx = paddle.autograd.ir_backward.grad(y, [*parameters, x], seed)
        paddle._C_ops.send_v2(dx, 4, 1, True, False)
        backward_end = block.num_ops()
        for parameter, gradient in zip(parameters, gradients, strict=True):
            paddle._C_ops.sgd_(parameter, rate, gradient, None, False)
    for index, op in enumerate(block.ops):
        op.op_role = (index >= forward_end) + (index >= backward_end)
    return main


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return sorted(times)[repeats // 2]


def time_in_memory(text: bytes) -> float:
    """ps_plan_compile_rank, which also verifies the plan and places its memory."""
    library = ctypes.CDLL(str(next(BUILD.rglob("libpipesplit.so*"))))
    library.ps_context_create.restype = ctypes.c_void_p
    context, module = ctypes.c_void_p(library.ps_context_create(None)), ctypes.c_void_p()
    if library.ps_module_parse(context, b"program", text, ctypes.c_size_t(len(text)), ctypes.byref(module)):
        sys.exit("pipesplit could not read the program")
    layout = Layout(ctypes.sizeof(Layout), PP, MICRO_BATCHES)

    def split() -> None:
        plan = ctypes.c_void_p()
        if library.ps_plan_compile_rank(module, ctypes.byref(layout), STAGE, ctypes.byref(plan)):
            sys.exit("pipesplit could not split the program")
        library.ps_plan_destroy(plan)

    return seconds(split, 11)


def time_command(text: bytes) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program").write_bytes(text)
        command = [str(BUILD / "pipesplit"), "split", "program", "-o", "plan.json"]
        command += [f"--stage={STAGE}", f"--pp={PP}", f"--micro-batches={MICRO_BATCHES}"]
        return seconds(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True), 5)


def time_pass(name: str, program: Any) -> float:
    from paddle.distributed.passes import new_pass

    return seconds(lambda: new_pass(name, ATTRS).apply([program], [None]))


def main() -> None:
    if not importlib.util.find_spec("paddle"):
        print("skipped: this benchmark needs the paddlepaddle package")
        return
    sys.path.insert(0, str(ROOT / "python"))
    os.environ["PIPESPLIT_PROGRAM"] = str(BUILD / "pipesplit")
    importlib.import_module("pipesplit.paddle")
    program = build_program()
    text = str(program).encode()
    rows = {
        "pipesplit, in memory": time_in_memory(text),
        "`pipesplit split`, with reading and writing files": time_command(text),
        "pipesplit as a Paddle pass: print, split, rebuild": time_pass("pipesplit_1F1B", program),
        "Paddle's pass, in memory": (paddles := time_pass("pipeline_scheduler_1F1B", program)),
    }
    print(f"| 1F1B on {program.global_block().num_ops():,} ops | seconds | times faster than Paddle's pass |")
    print("| --- | ---: | ---: |")
    for name, taken in rows.items():
        print(f"| {name} | {taken:.4f} | {paddles / taken:,.1f} |")


if __name__ == "__main__":
    main()
