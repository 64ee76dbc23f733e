"""docs/plan.schema.json against the plans that the program writes."""

import copy
import json

import jsonschema
import pytest
from harness import ROOT

SCHEMA = json.loads((ROOT / "docs" / "plan.schema.json").read_text())
WHOLE = """\
%x = input : f32[2, 4]
%w = param {shard = 0} : f32[4, 4]
%h = linear(%x, %w)
%loss = mean(%h) {stage = 1}
minimize(%loss) {optimizer = "adamw", lr = 0.1}
"""


def closed(schema):
    """The schema allows keys that later releases add; but it must describe all of this release's."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(part) for key, part in schema.items()}
    return {"additionalProperties": False} | inner if schema.get("type") == "object" else inner


@pytest.mark.parametrize(
    "command",
    [
        "schedule --pp 2 --micro-batches 4 --schedule auto",
        "split p.pir --pp 2 --micro-batches 2 --schedule zbh1 --memory-limit 1GiB --recompute",
        "split p.pir --pp 2 --dp 2 --tp 2 --shard-optimizer",
        "split paddle.txt --pp 2 --stage 0",
    ],
)
def test_plans_follow_the_schema(cli, command):
    cli.write("p.pir", WHOLE)
    cli.write("paddle.txt", (ROOT / "tests" / "paddle" / "control_flow.txt").read_text())
    errors = jsonschema.Draft202012Validator(closed(SCHEMA)).iter_errors(cli.json(*command.split()))
    assert [error.message for error in errors] == []


def test_the_schema_refuses_what_the_reader_does(cli):
    plan = cli.json("split", cli.write("p.pir", WHOLE))
    for fault in (
        lambda p: p.pop("ranks"),
        lambda p: p.update(version=2),
        lambda p: p["ranks"][0]["jobs"][0].update(type="sideways"),
        lambda p: p["ranks"][0]["jobs"][0].update(micro_batch_id=-1),
        lambda p: p["programs"][0].pop("text"),
    ):
        faulty = copy.deepcopy(plan)
        fault(faulty)
        assert not jsonschema.Draft202012Validator(SCHEMA).is_valid(faulty)
        cli.refuses("verify", cli.write("plan.json", faulty))
