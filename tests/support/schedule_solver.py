"""Small scheduling problems with unequal stages, and their proved optimum from a mixed-integer model."""

import itertools
import random

KINDS = ["forward", "backward_b", "backward_w"]


def random_problem(seed):
    draw = random.Random(seed).randint
    pp = draw(2, 4)
    forward = [draw(10, 20) for _ in range(pp)]
    taken = [draw(6, 10) for _ in range(pp)]
    freed = [draw(2, size - 2) for size in taken]
    return {
        "pp": pp,
        "micro_batches": draw(max(3, pp), 8),
        "forward": forward,
        "backward_b": [time + draw(-3, 7) for time in forward],
        "backward_w": [time + draw(-8, 2) for time in forward],
        "transfer": draw(1, 5),
        "memory": {
            "forward": taken,
            "backward_b": [-size for size in freed],
            "backward_w": [size - whole for size, whole in zip(freed, taken, strict=True)],
        },
        "memory_limit": draw(2 * max(taken), (pp + 1) * max(taken)),
    }


def least_makespan(problem, horizon):
    """Needs highspy, and a `horizon` that some order meets. Each kind of job takes micro-batches in order."""
    import highspy

    model = highspy.Highs()
    for option, value in {"output_flag": False, "mip_rel_gap": 0, "mip_abs_gap": 0.9, "threads": 1}.items():
        model.setOptionValue(option, value)
    stages, batches, delay = range(problem["pp"]), range(problem["micro_batches"]), problem["transfer"]
    start = {job: model.addVariable(0, horizon) for job in itertools.product(stages, KINDS, batches)}
    end = {(s, kind, i): begins + problem[kind][s] for (s, kind, i), begins in start.items()}
    makespan = model.addIntegral(0, horizon)
    for s, i in itertools.product(stages, batches):
        if s > 0:
            model.addConstr(start[s, "forward", i] >= end[s - 1, "forward", i] + delay)
            model.addConstr(start[s - 1, "backward_b", i] >= end[s, "backward_b", i] + delay)
        for kind in KINDS if i > 0 else []:
            model.addConstr(start[s, kind, i] >= end[s, kind, i - 1])
        for early, late in itertools.pairwise(KINDS):
            model.addConstr(start[s, late, i] >= end[s, early, i])
        model.addConstr(makespan >= end[s, "backward_w", i])
    for s in stages:
        # Whether the later kind's job on micro-batch j goes before the earlier kind's on micro-batch i > j.
        passes = {}
        for (early, late), (j, i) in itertools.product(
            itertools.combinations(KINDS, 2), itertools.combinations(batches, 2)
        ):
            passes[early, i, late, j] = chosen = model.addBinary()
            model.addConstr(start[s, early, i] >= end[s, late, j] - horizon * (1 - chosen))
            model.addConstr(start[s, late, j] >= end[s, early, i] - horizon * chosen)
        for (early, i, late, j), chosen in passes.items():
            for implied in (early, i + 1, late, j), (early, i, late, j - 1):
                if implied in passes:
                    model.addConstr(passes[implied] >= chosen)
        # Implied by the above, but it makes the proof quick: a job starts after all the work before it.
        arrival = sum(problem["forward"][:s]) + s * delay
        work = len(batches) * sum(problem[kind][s] for kind in KINDS)
        for kind, i in itertools.product(KINDS, batches):
            before = i * problem[kind][s]
            for other, j in itertools.product([other for other in KINDS if other != kind], batches):
                if KINDS.index(other) > KINDS.index(kind):
                    before = before + problem[other][s] * passes.get((kind, i, other, j), 0)
                else:
                    before = before + problem[other][s] * (1 - passes.get((other, j, kind, i), 0))
            model.addConstr(start[s, kind, i] - before >= arrival)
            model.addConstr(makespan - start[s, kind, i] + before >= work)
        memory = {kind: problem["memory"][kind][s] for kind in KINDS}
        for i in batches[1:]:
            freed = sum(memory[kind] * passes["forward", i, kind, j] for kind in KINDS[1:] for j in range(i))
            model.addConstr(freed + (i + 1) * memory["forward"] <= problem["memory_limit"])
    model.minimize(makespan)
    assert model.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return round(model.getObjectiveValue())
