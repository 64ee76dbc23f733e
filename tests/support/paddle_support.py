"""What the tests of Paddle's plans share. It needs no Paddle."""

import re
from itertools import zip_longest

from harness import ROOT

FIXTURES = ROOT / "tests" / "paddle"


def layout_flags(schedule, attrs):
    flags = ["--schedule", schedule, "--stage", attrs["pp_stage"], "--pp", attrs["pp_degree"]]
    flags += ["--micro-batches", attrs["num_micro_batches"]]
    return flags + (["--chunks", attrs["vpp_degree"]] if "vpp_degree" in attrs else [])


def paddle_type(plan, entry):
    if entry["type"] == "opt":
        return "optimizer"
    chunked = plan["schedule"] in ("interleaved", "zbvpp")
    return entry["type"] + (str(entry["stage"] // plan["layout"]["pp"]) if chunked else "")


def canonical(text):
    """A sub-program's inputs and lines, whatever its values' numbers and its inputs' order and places."""
    inputs = {
        name: "persistable:true" in attrs for name, attrs in re.findall(r"(?m)^ +%kwarg_(\S+) (\{.*\})", text)
    }
    numbers = {}

    def renumber(match):
        return (
            match[0] if match[0].startswith("%kwarg_") else f"%{numbers.setdefault(match[0], len(numbers))}"
        )

    body = re.sub(r"(?m)^ +(\^kw:|%kwarg_.*)\n", "", text)
    return {"inputs": inputs, "lines": re.sub(r"%[\w.@]+", renumber, body).splitlines()}


def our_answer(plan):
    programs = {paddle_type(plan, program): canonical(program["text"]) for program in plan["programs"]}
    for program in plan["programs"]:
        assert sorted(program["inputs"]) == sorted(programs[paddle_type(plan, program)]["inputs"])
    jobs = [f"{paddle_type(plan, job)}:{job['micro_batch_id']}" for job in plan["ranks"][0]["jobs"]]
    return {"jobs": jobs, "programs": programs}


def assert_same_answer(ours, paddles):
    assert ours["jobs"] == paddles["jobs"]
    assert sorted(ours["programs"]) == sorted(paddles["programs"])
    for name, program in paddles["programs"].items():
        inputs = ours["programs"][name]["inputs"]
        assert inputs == program["inputs"], f"{name}: {set(inputs.items()) ^ set(program['inputs'].items())}"
        for mine, theirs in zip_longest(ours["programs"][name]["lines"], program["lines"]):
            assert mine == theirs, f"{name}:\n{mine}\n{theirs}"
