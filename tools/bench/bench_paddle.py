"""Paddle's 1F1B pass against ours, on one rank's training program of 10,000 ops."""

import ctypes
import importlib
import resource
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from measuring import BUILD, PROGRAM, ROOT, need_package, print_header, print_row, run, spread

OPS, PP, STAGE, MICRO_BATCHES = 10_000, 4, 1, 8
ATTRS = {"pp_degree": PP, "pp_stage": STAGE, "num_micro_batches": MICRO_BATCHES}


class Layout(ctypes.Structure):
    """The start of ps_layout."""

    _fields_ = [("size", ctypes.c_size_t), ("pp", ctypes.c_int), ("micro_batches", ctypes.c_int)]


def build_layer() -> Any:
    """A middle stage of one linear and tanh layer, with SGD: ten ops, four messages and the rate."""
    import paddle

    paddle.enable_static()
    main = paddle.static.Program()
    with paddle.static.program_guard(main, paddle.static.Program()):
        x = paddle._C_ops.recv_v2([4, 8], paddle.float32, 0, 1, True, False)
        x.stop_gradient = False
        y = paddle.tanh(paddle.nn.Linear(8, 8)(x))
        paddle._C_ops.send_v2(y, 2, 1, True, False)
        parameters = main.global_block().all_parameters()
        seed = paddle._C_ops.recv_v2([4, 8], paddle.float32, 0, 3, True, False)
        *gradients, dx = paddle.autograd.ir_backward.grad(y, [*parameters, x], seed)
        paddle._C_ops.send_v2(dx, 4, 1, True, False)
        rate = paddle.full([], 0.1)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            paddle._C_ops.sgd_(parameter, rate, gradient, None, False)
    return main


def build_program() -> Any:
    """That layer many times over. Cloning its ops is far quicker than differentiating them all."""
    import paddle
    from paddle.base.libpaddle import pir

    layer, main = build_layer(), paddle.static.Program()
    ops = layer.global_block().ops
    recv, send, recv_back, send_back = (i for i, op in enumerate(ops) if op.name().endswith("_v2"))
    mappings = [pir.IrMapping() for _ in range(OPS // 10)]

    def clone(start: int, end: int, mapping: Any, role: int) -> list[Any]:
        copies = [op.clone(mapping, pir.CloneOptions(False, True, False)) for op in ops[start:end]]
        for copy in copies:
            copy.op_role = role
        return copies

    def chain(first: int, last: int, layers: list[Any], role: int) -> None:
        value = clone(first, first + 1, layers[0], role)[0].result(0)
        for mapping in layers:
            mapping.add(ops[first].result(0), value)
            clone(first + 1, last, mapping, role)
            value = mapping.look_up(ops[last].operand_source(0))
        clone(last, last + 1, layers[-1], role)

    with paddle.static.program_guard(main):
        for number, mapping in enumerate(mappings):
            for copy in clone(0, recv, mapping, 0):
                copy.set_str_attr("parameter_name", f"{copy.str_attr('parameter_name')}_{number}")
        chain(recv, send, mappings, 0)
        chain(recv_back, send_back, mappings[::-1], 1)
        rate = clone(send_back + 1, send_back + 2, mappings[0], 2)[0].result(0)
        for mapping in mappings:
            mapping.add(ops[send_back + 1].result(0), rate)
            clone(send_back + 2, len(ops), mapping, 2)
    return main


def processor_time() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = processor_time()
        work()
        times.append(processor_time() - start)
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
        command = [PROGRAM, "split", "program", "-o", "plan.json"]
        command += [f"--stage={STAGE}", f"--pp={PP}", f"--micro-batches={MICRO_BATCHES}"]
        return seconds(lambda: run(*command, folder=Path(folder)), 5)


def time_pass(name: str, program: Any) -> float:
    from paddle.distributed.passes import new_pass

    return seconds(lambda: new_pass(name, ATTRS).apply([program], [None]))


def main() -> None:
    need_package("paddle")
    sys.path.insert(0, str(ROOT / "python"))
    importlib.import_module("pipesplit.paddle")
    warnings.filterwarnings("ignore", ".*which nothing accumulates")  # this program is never run
    rows: dict[str, list[float]] = {}
    for _ in range(3):
        program = build_program()
        text, count = str(program).encode(), program.global_block().num_ops()
        for name, taken in {
            "pipesplit, in memory": time_in_memory(text),
            "`pipesplit split`, with reading and writing files": time_command(text),
            "pipesplit as a Paddle pass: print, split, rebuild": time_pass("pipesplit_1F1B", program),
            "Paddle's pass, in memory": time_pass("pipeline_scheduler_1F1B", program),
        }.items():
            rows.setdefault(name, []).append(taken)
    paddles = statistics.median(rows["Paddle's pass, in memory"])
    print_header(f"1F1B on {count:,} ops", "CPU seconds", "times faster than Paddle's pass")
    for name, times in rows.items():
        print_row(name, spread(times, 4), f"{paddles / statistics.median(times):,.1f}")


if __name__ == "__main__":
    main()
