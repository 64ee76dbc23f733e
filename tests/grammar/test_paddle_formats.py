"""Reading and printing Paddle's text and JSON. The files in paddle/ were written by Paddle 3.3.1."""

import json
import random
import re

import pytest
from harness import ROOT, shared, shared_files

FIXTURES = ROOT / "tests" / "paddle"
TEXT = (FIXTURES / "control_flow.txt").read_text()
MODEL = (FIXTURES / "distributed.json").read_text()
LOG = 'I0102 10:11:12.13 42 run.cc:7] starting {\n{"level": "info"}\n(see below)\n\n'


def printed(cli, content):
    return cli("opt", cli.write("program", content)).stdout


def refusal(cli, content):
    message = cli.refuses("opt", cli.write("program", content).name)
    assert re.match(r"program:\d+:\d+: error: ", message), message
    return message


def bare(text):
    return re.sub(r"//.*|\s", "", text).strip("{}")


@pytest.mark.parametrize("path", shared_files("paddle/text/*"))
def test_reference_text_reads_prints_and_reads_again(cli, path):
    once = cli("opt", path).stdout
    assert bare(once) == bare(path.read_text())
    assert printed(cli, once) == once


@pytest.mark.parametrize("path", [*shared_files("paddle/json/*"), FIXTURES / "distributed.json"])
def test_json_reads_prints_and_reads_again(cli, path):
    once = cli("opt", path).stdout
    assert json.loads(once) == json.loads(path.read_text())
    assert printed(cli, once) == once


@pytest.mark.parametrize("name", ["control_flow.txt", "odd_spellings.txt", "distributed.txt"])
def test_paddles_own_text_comes_back_byte_for_byte(cli, name):
    assert cli("opt", FIXTURES / name).stdout == (FIXTURES / name).read_text()


def test_old_keyword_line_ids_and_earliest_spelling(cli):
    text = (
        "{\n    ^kw:%kwarg_a, %kwarg_b.w_0\n"
        '    (%0) = "builtin.get_parameter" () {parameter_name:w.0} : () -> tensor<2xf32>\n'
        '    (%1) = "pd.pool" [id:7] (%kwarg_a, %0) {s:array[2,2],e:<#AttrNull>,v:(Float)-inf} : '
        "(vec[vec[],i32], tensor<2xf32>) -> tensor<0x<<NULL TYPE>>>\n}\n"
    )
    assert printed(cli, text) == text


def test_json_keeps_integers_that_a_double_cannot_hold(cli):
    model = MODEL.replace('"D":[4,8]}', '"D":[4,9223372036854775807]}', 1)
    assert printed(cli, json.dumps(json.loads(model), indent=2)).strip() == model.strip()


@pytest.mark.parametrize("program", [TEXT, MODEL, "{\n}\n"], ids=["text", "json", "empty"])
def test_log_lines_are_skipped(cli, program):
    assert printed(cli, LOG + program + "\n" + LOG).strip() == program.strip()


def test_a_log_prefix_may_share_the_braces_line(cli):
    assert printed(cli, "[INFO] program: " + TEXT + "done }\n") == TEXT


def test_line_ends_and_byte_order_mark(cli):
    assert printed(cli, "\ufeff" + TEXT.replace("\n", "\r\n").replace("    ", "\t")) == TEXT


@pytest.mark.parametrize("program", [TEXT, MODEL], ids=["text", "json"])
def test_a_dump_cut_anywhere_gets_a_located_error(cli, program):
    ends = random.Random(1).sample(range(1, len(program.strip())), 40)
    for end in [*ends, 1, 9, program.rindex("}")]:
        refusal(cli, program[:end])


def test_the_abridged_reference_program_is_refused(cli):
    assert "program:9:1" in refusal(cli, shared("paddle/broken/resnet_train_abridged.txt").read_bytes())


@pytest.mark.parametrize(
    "content, cause",
    [
        (TEXT + TEXT, "second program"),
        (TEXT[2:], "closes nothing"),
        (TEXT.replace("(%4, %1)", "(%4, %99)"), "%99 is not defined"),
        (TEXT.replace("(%17, %23)", "(%20, %23)"), "%20 is not defined"),
        (TEXT.replace("(%2) =", "(%1) ="), "already defined on line 4"),
        (TEXT.replace("-> tensor<8x8xf32>", "-> tensor<8x9xf32>", 1), "but tensor<8x8xf32> here"),
        (TEXT.replace("keepdim:false", "op_role:0,op_role:1", 1), "given twice"),
        (TEXT.replace("keepdim:false", 'op_role:"x"', 1), "op_role must be"),
        (TEXT.replace('name:"x",', ""), "gives its name"),
        (MODEL.replace('"version":4', '"version":5'), "version 5"),
        (MODEL.replace('"pir"', '"onnx"'), "magic"),
        ('{"ranks": []}', "looks like a plan"),
        ((FIXTURES / "lost_keywords.json").read_text(), "drops keyword arguments"),
        ("{\n" + '() = "a.b" () {} -> {\n' * 100, "at most 64 deep"),
    ],
    ids=lambda part: part if len(part) < 30 else "",
)
def test_bad_input_is_named(cli, content, cause):
    assert cause in refusal(cli, content)
