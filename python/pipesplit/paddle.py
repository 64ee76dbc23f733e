"""pipesplit in place of Paddle's pipeline passes.

Importing this module registers a pass `pipesplit_NAME` beside each `pipeline_scheduler_NAME`, with the same
attributes and the same result.

Paddle's JSON drops what pipelines need and Paddle cannot load text. So the program goes to pipesplit as
printed text, and the sub-programs are rebuilt here from the original's ops.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

import paddle
from paddle.base import core
from paddle.base.libpaddle import pir
from paddle.distributed.passes.pass_base import PassBase, register_pass

import pipesplit

__all__ = ["SCHEDULES", "PipesplitError", "apply_pass", "rebuild", "replace_paddle_passes", "split"]

SCHEDULES = ("1F1B", "FThenB", "Eager1F1B", "VPP", "ZBH1", "ZBVPP")

_Json = dict[str, Any]
_OP_LINE = re.compile(r'^    \([^)]*\) = "(.*)$', re.MULTILINE)
_STRING = r'"(?:\\"|[^"])*"'
_KEPT = re.compile(rf'builtin\.shadow_output".*[{{,]output_name:({_STRING})')
_SET_BY_SPLIT = re.compile(
    r"[{,](op_role|dynamic_shape|use_calc_stream|scheduling_priority|execution_stream|force_record_event"
    rf"|event_to_record|events_to_wait):({_STRING}|\[(?:{_STRING},?)*\]|[-\w]+)"
)


class PipesplitError(RuntimeError):
    """pipesplit refused the program. The message is its own."""


def _cuts(given: Any) -> str | None:
    return None if not given else given if isinstance(given, str) else ",".join(map(str, given))


def split(program: Any, schedule: str, attrs: Mapping[str, Any]) -> _Json:
    """pipesplit's plan for one rank's program. Saved as JSON, it is what `pipesplit verify` takes."""
    try:
        made = pipesplit.split(
            pipesplit.Program(str(program), "program.txt"),
            attrs.get("pp_degree") or 1,
            attrs.get("num_micro_batches") or 1,
            schedule,
            stage=attrs.get("pp_stage") or 0,
            chunks=attrs.get("vpp_degree") or None if schedule.upper() in ("VPP", "ZBVPP") else None,
            split_backward=schedule.upper() == "VPP" and bool(attrs.get("split_backward")),
            cut_forward=_cuts(attrs.get("cut_forward")),
            cut_backward=_cuts(attrs.get("cut_backward")),
        )
    except (pipesplit.Error, ValueError) as refusal:
        raise PipesplitError(str(refusal)) from None
    plan: _Json = json.loads(made.to_json())
    return plan


def current_place() -> Any:
    device = paddle.framework._current_expected_place_()
    if isinstance(device, paddle.framework.CUDAPlace):
        device = paddle.framework.CUDAPlace(paddle.distributed.ParallelEnv().dev_id)
    place = paddle.base.libpaddle.Place()
    place.set_place(device)
    return place


def _unquote(text: str) -> str:
    return text[1:-1].replace('\\"', '"')


def set_attributes(op: Any, line: str) -> None:
    """Carries over what splitting may have set: the role, the stream and the events."""
    for key, text in _SET_BY_SPLIT.findall(line):
        if text.startswith('"'):
            op.set_str_attr(key, _unquote(text))
        elif text.startswith("["):
            op.set_str_array_attr(key, [_unquote(item) for item in re.findall(_STRING, text)])
        elif text in ("true", "false"):
            op.set_bool_attr(key, text == "true")
        elif key == "scheduling_priority":
            op.set_scheduling_priority(int(text))
        else:
            op.set_int_attr(key, int(text))


class _Rebuilder:
    def __init__(self, program: Any) -> None:
        self.program = program
        self.ops = program.global_block().ops
        self.place = current_place()
        self.named = dict(program.global_block().kwargs())
        self.keeps = set()
        self.naming = set()  # the ops that give a value a name
        for index, op in enumerate(self.ops):
            kind = op.name()
            if kind in ("pd_op.data", "builtin.parameter"):
                self.named.setdefault(op.result(0).name, op.result(0))
                self.naming.add(index)
            elif kind == "builtin.shadow_output":
                self.named.setdefault(op.str_attr("output_name"), op.operand_source(0))
                self.keeps.add(index)

    def value(self, name: str) -> Any:
        if name not in self.named:
            words = name.split("_")  # var_{op index}_{op name}_{result index}
            self.named[name] = self.ops[int(words[1])].result(int(words[-1]))
        return self.named[name]

    def build(self, described: _Json) -> Any:
        built, mapping = paddle.static.Program(), pir.IrMapping()
        self.keeper: Any = None
        self.with_names: list[Any] = []
        built.set_parameters_from(self.program)
        block = built.global_block()
        for name in described["inputs"]:
            source = self.value(name)
            taken = block.add_kwarg(name, source.type())
            taken.place_attr = self.place
            taken.persistable = source.persistable
            mapping.add(source, taken)
            self.with_names.append(taken)
        with paddle.static.program_guard(built):
            self._add_ops(described, mapping)
        return built

    def _keep(self, value: Any, name: str, whole: Any) -> None:
        """Paddle records Python's stack in each op that it makes, which takes far longer than a copy."""
        self.with_names.append(value)
        if self.keeper is None:
            paddle._C_ops.set_persistable_value(value, name)
            self.keeper = paddle.static.default_main_program().global_block().ops[-1]
            return
        mapping = pir.IrMapping()
        mapping.add(self.keeper.operand_source(0), value)
        self.keeper.clone(mapping, whole).set_str_attr("output_name", name)

    def passing_names(self) -> set[str]:
        """Of the latest program that was built."""
        return {value.name for value in self.with_names if not value.persistable}

    def _add_ops(self, described: _Json, mapping: Any) -> None:
        """The text has the source ops in order, and after some of them a shadow_output that is new."""
        waiting = described["source_ops"][::-1]
        index, has_first_half, is_whole_backward = 0, False, described["type"] == "backward"
        whole = pir.CloneOptions(True, True, True)
        for line in _OP_LINE.finditer(described["text"]):
            kept = _KEPT.match(line[1])
            name = _unquote(kept[1]) if kept else None
            is_source = waiting and waiting[-1] in self.keeps
            if name is not None and not (is_source and self.ops[waiting[-1]].str_attr("output_name") == name):
                self._keep(mapping.look_up(self.value(name)), name, whole)
                continue
            results = line[0][: line[0].index(")")]
            is_second_half = has_first_half and "_unwanted" in results  # the two are listed as one
            index = index if is_second_half else waiting.pop()
            has_first_half = is_whole_backward and "_unwanted" in results and not is_second_half
            op = self.ops[index].clone(mapping, whole)
            if index in self.keeps or index in self.naming:
                self.with_names.append(op.operand_source(0) if index in self.keeps else op.result(0))
            set_attributes(op, line[1])
            for result, printed in enumerate(results.split(",") if "_unwanted" in results else ()):
                if printed.endswith("_unwanted"):
                    _drop_result(op, result)


def _drop_result(op: Any, result: int) -> None:
    """Paddle's gradient kernels skip a result that has no type."""
    op.result(result).set_type(paddle.pir.fake_value().type())


def type_of_job(plan: _Json, entry: _Json) -> str:
    if entry["type"] == "opt":
        return "optimizer"
    chunked = plan["schedule"] in ("interleaved", "zbvpp")
    kind, bracket, piece = entry["type"].partition("(")
    return f"{kind}{entry['stage'] // plan['layout']['pp'] if chunked else ''}{bracket}{piece}"


def make_jobs(
    programs: Mapping[str, Any], needs: dict[str, set[str]], order: list[tuple[str, int]]
) -> list[Any]:
    """Each keeps alive those of its sub-program's `needs` that a later job of its micro-batch has too."""
    for kind, only_shapes in core.get_no_need_buffer_values(programs).items():
        # Paddle also lists a name for the job that makes it, although another job may need its contents.
        needs[kind] -= only_shapes & set(programs[kind].global_block().kwargs())
    jobs = []
    needed_later: dict[int, set[str]] = {micro_batch: set() for _, micro_batch in order}
    for kind, micro_batch in reversed(order):
        jobs.append(core.Job(kind))
        jobs[-1].set_micro_batch_id(micro_batch)
        jobs[-1].set_skip_gc_vars(needs[kind] & needed_later[micro_batch])
        needed_later[micro_batch] |= needs[kind]
    return jobs[::-1]


def rebuild(program: Any, plan: _Json) -> Any:
    """Paddle's Plan for the one that `split` gave for this program."""
    rebuilder, programs, needs = _Rebuilder(program), {}, {}
    for described in plan["programs"]:
        kind = type_of_job(plan, described)
        programs[kind], needs[kind] = rebuilder.build(described), rebuilder.passing_names()
    order = [(type_of_job(plan, entry), entry["micro_batch_id"]) for entry in plan["ranks"][0]["jobs"]]
    return core.Plan(make_jobs(programs, needs, order), programs)


def apply_pass(
    main_program: Any, startup_program: Any, pass_name: str, pass_attr: Mapping[str, Any] | None = None
) -> Any:
    """As paddle.distributed.passes.pipeline_scheduler_pass.apply_pass. Neither program is changed."""
    return rebuild(main_program, split(main_program, pass_name, pass_attr or {}))


class _Pass(PassBase):  # type: ignore[misc]
    schedule: str

    def _check_self(self) -> bool:
        return True

    def _check_conflict(self, other_pass: Any) -> bool:
        return True

    def _apply_single_impl(self, main_program: Any, startup_program: Any, context: Any) -> None:
        context.set_attr("plan", apply_pass(main_program, startup_program, self.schedule, self._attrs))


def _register(prefix: str) -> None:
    for schedule in SCHEDULES:
        register_pass(prefix + schedule)(type(f"Pipesplit{schedule}Pass", (_Pass,), {"schedule": schedule}))


def replace_paddle_passes() -> None:
    """Takes over Paddle's own names too, for code that picks the pass itself, as auto parallel does."""
    _register("pipeline_scheduler_")


_register("pipesplit_")
