"""Programs, plans, and the calls that turn one into the other."""

import contextlib
import ctypes
import functools
import html
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ._library import Context, PathLike, decode, encode, options, runtime_library

Costs = Mapping[str, Any] | PathLike
Hardware = Mapping[str, Any] | PathLike


@dataclass(frozen=True)
class Program:
    """A program's text, in pipesplit's syntax or Paddle's, or a Hugging Face config's."""

    text: str = field(repr=False)
    name: str = "<program>"
    #: For an imported model: each key of its state_dict, with the parameter that holds it, or else its value.
    state: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return self.text

    def save(self, path: PathLike) -> None:
        Path(path).write_text(self.text, encoding="utf-8")


class Job(NamedTuple):
    type: str
    stage: int
    micro_batch: int


class Plan:
    """A job list for each rank, and what the jobs run. `split`, `schedule` and `Plan.read` make one."""

    def __init__(self, context: Context, handle: ctypes.c_void_p, program: Program | None = None) -> None:
        self._context, self._handle, self.program = context, handle, program

    @classmethod
    def read(cls, *paths: PathLike) -> "Plan":
        """Reads one plan file, or one file per rank as one plan."""
        context = Context()
        names = (ctypes.c_char_p * len(paths))(*map(encode, paths))
        return _make_plan(context, "ps_plan_read", context.handle, names, ctypes.c_size_t(len(paths)))

    def to_json(self) -> str:
        return self._context.text(self._context.library.ps_plan_write, self._handle)

    def to_torch_csv(self) -> str:
        """The compute jobs, as torch.distributed.pipelining loads them."""
        return self._context.text(self._context.library.ps_plan_write_torch_csv, self._handle)

    def export(self, to: str) -> str:
        """As `pipesplit export --to` prints it."""
        return self._context.text(self._context.library.ps_plan_export, self._handle, encode(to))

    def save(self, path: PathLike) -> None:
        output = options("ps_output", path=path)
        self._context.call(self._context.library.ps_plan_write, self._handle, ctypes.byref(output))

    @functools.cached_property
    def _document(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self.to_json())
        return {key: value for key, value in document.items() if key not in ("programs", "source")}

    @property
    def jobs(self) -> dict[int, list[Job]]:
        """Each rank's jobs, in the order in which it issues them."""
        return {
            rank["rank"]: [Job(job["type"], job["stage"], job["micro_batch_id"]) for job in rank["jobs"]]
            for rank in self._document["ranks"]
        }

    @property
    def stages(self) -> dict[int, list[int]]:
        """Each rank's stages."""
        return {rank["rank"]: list(rank["stages"]) for rank in self._document["ranks"]}

    @property
    def micro_batches(self) -> int:
        return int(self._document["micro_batches"])

    @property
    def predicted(self) -> dict[str, float]:
        """`makespan`, `span` and `bubble_rate`, where the plan has them."""
        return dict(self._document.get("predicted", {}))

    def timeline(
        self, *, as_html: bool = False, width: int | None = None, trace: PathLike | None = None
    ) -> str:
        """The timeline as text, or as a page. `trace` lays a run's last step beside the prediction."""
        chosen = options("ps_show_options", format=int(as_html), width=width, trace=trace)
        return self._context.text(self._context.library.ps_plan_show, self._handle, ctypes.byref(chosen))

    def _repr_html_(self) -> str:
        """In a frame of its own, so that the page's styles and the notebook's leave each other alone."""
        height = min(320 + 60 * len(self.stages), 900)
        page = html.escape(self.timeline(as_html=True))
        style = f"width: 100%; height: {height}px; border: 0"
        return f'<iframe title="timeline" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        ranks, name = len(self._document["ranks"]), self._document["schedule"]
        return f"<Plan {name}: {ranks} ranks, {self.micro_batches} micro-batches>"


def _make_plan(context: Context, function: str, *arguments: Any, program: Program | None = None) -> Plan:
    library = context.library
    return Plan(
        context, context.make(getattr(library, function), library.ps_plan_destroy, *arguments), program
    )


def _bytes_of(size: int | str | None) -> int | None:
    if not isinstance(size, str):
        return size
    found = re.fullmatch(r"\s*(\d+(?:\.\d*)?)\s*(?:([kmgt])(i?))?b?\s*", size.lower())
    if not found:
        raise ValueError(f"memory_limit is {size!r}, but must be a size such as '512MiB' or '80GB'")
    number, prefix, binary = found.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))


def _hardware(hardware: Hardware | None) -> PathLike | None:
    return json.dumps(dict(hardware)) if isinstance(hardware, Mapping) else hardware


def _is_this(hardware: Hardware | None) -> bool:
    return isinstance(hardware, str) and hardware.lower() == "this"


@contextlib.contextmanager
def _layout(costs: Costs | None, memory_limit: int | str | None, **fields: Any) -> Iterator[Any]:
    for name in ("pp", "micro_batches", "chunks", "dp", "tp"):
        if fields.get(name) == 0:  # which to the library means the default
            raise ValueError(f"{name} is 0, but must be 1 or more")
    with contextlib.ExitStack() as stack:
        if isinstance(costs, Mapping):
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "costs.json"
            path.write_text(json.dumps(dict(costs), default=lambda array: array.tolist()))
            costs = path
        yield ctypes.byref(options("ps_layout", costs=costs, memory_limit=_bytes_of(memory_limit), **fields))


def _load_module(context: Context, program: Program | PathLike) -> ctypes.c_void_p:
    library = context.library
    if not isinstance(program, Program):
        if "\n" in os.fspath(program):
            raise ValueError("a string is taken as a path; wrap program text in pipesplit.Program(text)")
        return context.make(
            library.ps_module_read, library.ps_module_destroy, context.handle, encode(program)
        )
    text = program.text.encode()
    arguments = (context.handle, encode(program.name), text, ctypes.c_size_t(len(text)))
    return context.make(library.ps_module_parse, library.ps_module_destroy, *arguments)


def split(
    program: Program | PathLike,
    pp: int = 1,
    micro_batches: int = 1,
    schedule: PathLike = "1f1b",
    *,
    chunks: int | None = None,
    memory_limit: int | str | None = None,
    objective: str | None = None,
    costs: Costs | None = None,
    dp: int = 1,
    tp: int = 1,
    shard_optimizer: bool = False,
    recompute: bool = False,
    precision: str = "f32",
    hardware: Hardware | None = None,
    stage: int | None = None,
    **more: Any,
) -> Plan:
    """Compiles a program, its file or a Hugging Face folder into a verified plan, as `pipesplit split` does.

    `more` are any other fields of `ps_layout`, such as `sequence` and `optimizer`.
    """
    context = Context()
    module = _load_module(context, program)
    kept = program if isinstance(program, Program) else None
    with _layout(
        costs,
        memory_limit,
        pp=pp,
        micro_batches=micro_batches,
        schedule=schedule,
        chunks=chunks,
        objective=objective,
        dp=dp,
        tp=tp,
        shard_optimizer=shard_optimizer,
        recompute=recompute,
        precision=precision,
        hardware=_hardware(hardware),
        **more,
    ) as layout:
        if _is_this(hardware):
            like = module if stage is None else None
            context.call(runtime_library().ps_hardware_measure, context.handle, like, layout)
        if stage is None:
            return _make_plan(context, "ps_plan_compile", module, layout, program=kept)
        if not 0 <= stage < pp:
            raise ValueError(f"stage is {stage}, but must be from 0 to {pp - 1}")
        return _make_plan(context, "ps_plan_compile_rank", module, layout, int(stage), program=kept)


def schedule(
    pp: int,
    micro_batches: int,
    schedule: PathLike = "1f1b",
    *,
    chunks: int | None = None,
    memory_limit: int | str | None = None,
    objective: str | None = None,
    costs: Costs | None = None,
) -> Plan:
    """Verified job lists with no program. `costs` is a costs file, or what one would hold."""
    context = Context()
    with _layout(
        costs,
        memory_limit,
        pp=pp,
        micro_batches=micro_batches,
        schedule=schedule,
        chunks=chunks,
        objective=objective,
    ) as layout:
        return _make_plan(context, "ps_plan_schedule", context.handle, layout)


def verify(plan: Plan | PathLike, *other_ranks: PathLike) -> str:
    """Proves a plan, or the files of one, and says what was proved. Raises Error at a fault."""
    if not isinstance(plan, Plan):
        plan = Plan.read(plan, *other_ranks)
    elif other_ranks:
        raise TypeError("plans are proved together from their files; save them, and pass every path")
    verdict = ctypes.c_char_p()
    plan._context.call(plan._context.library.ps_plan_verify, plan._handle, ctypes.byref(verdict))
    return decode(verdict.value or b"")
