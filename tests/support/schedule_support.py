"""A replay of job lists that shares nothing with the product's simulator, and small problems for it."""

import re
from collections import namedtuple

NAMES = [
    "1f1b",
    "fthenb",
    "eager1f1b",
    "interleaved",
    "looped-bfs",
    "zbh1",
    "zbh2",
    "zbvpp",
    "zbv",
    "dualpipev",
    "auto",
]
LETTERS = {"forward": "F", "backward": "B", "backward_b": "I", "backward_w": "W"}
UNIT_COSTS = {"forward": 1, "backward_b": 1, "backward_w": 1, "transfer": 0}
UNIT_MEMORY = {"forward": 2, "backward_b": -1, "backward_w": -1}
PARTS = {"F": ["forward"], "B": ["backward_b", "backward_w"], "I": ["backward_b"], "W": ["backward_w"]}
Replay = namedtuple("Replay", "makespan span peak_memory")


def layout(schedule, pp, micro_batches, chunks=None):
    return [
        "--schedule",
        schedule,
        "--pp",
        pp,
        "--micro-batches",
        micro_batches,
        *(["--chunks", chunks] if chunks else []),
    ]


def rows_of_plan(plan):
    """Each rank's compute jobs, as (stage, letter, micro-batch)."""
    return [
        [
            (job["stage"], LETTERS[job["type"]], job["micro_batch_id"])
            for job in rank["jobs"]
            if job["type"] in LETTERS
        ]
        for rank in plan["ranks"]
    ]


def rows_of_csv(text):
    return [
        [(int(s), kind, int(m)) for s, kind, m in re.findall(r"(\d+)([FBIW])(\d+)", row)]
        for row in text.splitlines()
    ]


def of_stage(figure, stage):
    return figure[stage] if isinstance(figure, list) else figure


def peak_memory(row, memory):
    held = peak = 0
    for stage, kind, _ in row:
        held += sum(of_stage(memory[part], stage) for part in PARTS[kind])
        peak = max(peak, held)
    return peak


def replay(rows, costs=UNIT_COSTS):
    """None where the rows can never finish."""
    rank_of = {stage: rank for rank, row in enumerate(rows) for stage, _, _ in row}
    ends, done, first, clock = {}, [0] * len(rows), [None] * len(rows), [0] * len(rows)

    def ready(stage, kind, batch):
        if kind == "W" or (kind != "F" and stage + 1 not in rank_of):
            return ends.get((stage, kind != "W", batch))
        source = stage - 1 if kind == "F" else stage + 1
        if source < 0:
            return 0
        delay = of_stage(costs.get("transfer", 0), min(source, stage)) * (rank_of[source] != rank_of[stage])
        end = ends.get((source, kind == "F", batch))
        return None if end is None else end + delay

    while sum(done) < sum(map(len, rows)):
        before = sum(done)
        for rank, row in enumerate(rows):
            while done[rank] < len(row) and (start := ready(*row[done[rank]])) is not None:
                stage, kind, batch = row[done[rank]]
                start = max(start, clock[rank])
                first[rank] = start if first[rank] is None else first[rank]
                clock[rank] = start + sum(of_stage(costs[part], stage) for part in PARTS[kind])
                if kind != "W":
                    ends[stage, kind == "F", batch] = clock[rank]
                done[rank] += 1
        if sum(done) == before:
            return None
    span = max(end - start for start, end in zip(first, clock, strict=True))
    return Replay(max(clock), span, max(peak_memory(row, costs.get("memory", UNIT_MEMORY)) for row in rows))
