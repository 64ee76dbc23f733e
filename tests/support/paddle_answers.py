"""Asking the real Paddle. As a script, it records the answers in paddle/ that tests use without Paddle."""

import json

import numpy as np
import paddle
import paddle_programs as programs
from paddle.distributed.passes import PassContext, new_pass
from paddle_support import FIXTURES, canonical

# With threads, Paddle's executor now and then loses a gradient's addition, also in its own passes' plans.
paddle.set_flags({"FLAGS_enable_pir_in_executor_trace_run": True})


def attributes(pp, stage, micro_batches, chunks=None):
    attrs = {"pp_degree": pp, "pp_stage": stage, "num_micro_batches": micro_batches}
    return attrs | ({"vpp_degree": chunks} if chunks else {})


def plan_of(rank, pass_name, attrs):
    context = PassContext()
    new_pass(pass_name, attrs).apply([rank.main], [rank.startup], context)
    return context.get_attr("plan")


def answer_of(plan):
    return {
        "jobs": [f"{job.type()}:{job.micro_batch_id()}" for job in plan.job_list()],
        "programs": {name: canonical(str(plan.ir_program(name))) for name in sorted(plan.job_types())},
    }


def feed_for(rank, micro_batches):
    feed = {}
    for op in rank.main.global_block().ops:
        if op.name() == "pd_op.data" and not op.result(0).persistable:
            value = op.result(0)
            chance = np.random.default_rng(list(value.name.encode()))
            shape = [micro_batches * value.shape[0], *value.shape[1:]]
            ids = chance.integers(0, programs.CLASSES, shape)
            feed[value.name] = ids if value.dtype == paddle.int64 else chance.normal(size=shape).astype("f")
    return feed


def train(rank, feed, steps, plan=None, program=None):
    """Each step's loss, and the weights after the last. With a plan, the loss is the micro-batches' mean."""
    executor, scope, losses = paddle.static.Executor(paddle.CPUPlace()), paddle.static.Scope(), []
    with paddle.static.scope_guard(scope):
        executor.run(rank.startup)
        holders = [plan.ir_program(name) for name in plan.job_types()] if plan else [program or rank.main]
        found = [holder.get_output_value_by_name("loss") for holder in holders]
        loss = next(value for value in found if not paddle.pir.is_fake_value(value))
        executor._set_plan(plan)
        for _ in range(steps):
            losses.append(float(np.mean(executor.run(program or rank.main, dict(feed), [loss])[0])))
    return losses, {name: np.array(scope.find_var(name).get_tensor()) for name in rank.weights}


def record_split(name, model, schedule, attrs, **options):
    rank = programs.build(model, attrs["pp_degree"], attrs["pp_stage"], attrs.get("vpp_degree", 1), **options)
    if schedule != "VPP":
        programs.unset_some_roles(rank.main, 1)
    case = {"schedule": schedule, "attrs": attrs, "program": str(rank.main).splitlines()}
    case["answer"] = answer_of(plan_of(rank, f"pipeline_scheduler_{schedule}", attrs))
    (FIXTURES / f"split_{name}.json").write_text(json.dumps(case, indent=0) + "\n")


def record_training(name, model, optimizer, micro_batches=2):
    whole = programs.build_whole(model, 2, optimizer, micro_batches)
    feed = feed_for(whole, micro_batches)
    plan = plan_of(whole, "pipeline_scheduler_FThenB", attributes(1, 0, micro_batches))
    ranks = [programs.build(model, 2, stage, optimizer=optimizer, merged=micro_batches) for stage in (0, 1)]
    case = {
        "micro_batches": micro_batches,
        "losses": train(whole, feed, 4, plan)[0],
        "weights": {key: values.tolist() for key, values in whole.weights.items()},
        "data": {key: values.tolist() for key, values in feed.items()},
        "programs": [str(rank.main) for rank in ranks],
    }
    case["weights"]["learning_rate_0"] = optimizer().get_lr()
    (FIXTURES / f"train_{name}.json").write_text(json.dumps(case) + "\n")


if __name__ == "__main__":
    record_split("mlp", programs.mlp, "1F1B", attributes(3, 1, 4), merged=4)
    record_split("transformer", programs.gpt, "FThenB", attributes(2, 1, 3))
    record_split("control_flow", programs.looping, "1F1B", attributes(2, 1, 2))
    record_split("chunks", programs.mlp, "VPP", attributes(2, 0, 4, 2))
    record_training("mlp", programs.mlp, programs.sgd)
    record_training("gpt", programs.gpt, programs.adamw)
