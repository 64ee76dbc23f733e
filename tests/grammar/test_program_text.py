"""Reading and printing pipesplit's own text."""

import subprocess

import pytest
from harness import PROGRAM as BINARY
from harness import shared_files


@pytest.mark.parametrize("case", shared_files("cases/*/"))
def test_printed_text_reads_back_unchanged(cli, case):
    printed = cli("opt", case / "program.pir").stdout
    assert "minimize(" in printed
    assert cli("opt", cli.write("again.pir", printed)).stdout == printed


PROGRAM = """# A classifier.
%x = input : f32[4, 8]
%labels = input : i64[4]
%w = param {init = "normal", std = 0.02} : f32[3, 8]
%logits = linear(%x, %w) {stage = 1}
%total, %count = cross_entropy(%logits, %labels)
minimize(%total, %count) {optimizer = "adamw", lr = 1e-3}
"""

SAVED_AS = {
    "crlf": PROGRAM.replace("\n", "\r\n").encode(),
    "cr": PROGRAM.replace("\n", "\r").encode(),
    "bom": PROGRAM.encode("utf-8-sig"),
    "utf16": PROGRAM.encode("utf-16"),
    "tabs": PROGRAM.replace(" ", "\t").encode(),
    "no-break spaces": PROGRAM.replace(" ", "\u00a0").encode(),
    "blank lines": PROGRAM.replace("\n", "  \n\n").encode(),
    "no last line end": PROGRAM.rstrip().encode(),
    "capitals": PROGRAM.replace("linear", "Linear").replace("f32", "F32").replace("stage", "Stage").encode(),
    "latin-1 comment": PROGRAM.replace("A classifier", "Un classifieur, d\u00e9j\u00e0").encode("latin-1"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_plan(cli, form):
    clean = cli("split", cli.write("clean.pir", PROGRAM), "--pp", 2).stdout
    assert cli("split", cli.write("m\u00f2del 1.pir", SAVED_AS[form]), "--pp", 2).stdout == clean


def test_opaque_ops_print_untouched(cli):
    line = '%y, %z = my.op(%x) {a = 1e-3, b = [[1, 2], [], ["q\\"\\\\\\n"]], c = true, d = -inf}'
    line += " : f16[2], bool[]\n"
    assert line in cli("opt", cli.write("p.pir", "%x = input : f32[2]\n" + line)).stdout


@pytest.mark.parametrize(
    ("op", "result"),
    [
        ("add(%x, %i)", "f32[2, 3]"),
        ("div(%i, %i)", "f32[3]"),
        ("sum(%i)", "i64[]"),
        ("mean(%x) {axes = [-1], keep = true}", "f32[2, 1]"),
        ("reshape(%x) {shape = [-1, 1]}", "f32[6, 1]"),
        ("slice(%x) {axis = -1, start = -2, end = 99}", "f32[2, 2]"),
        ("matmul(%x, %x) {transpose_a = true}", "f32[3, 3]"),
        ("embedding(%x, %i)", "f32[3, 3]"),
    ],
)
def test_types_are_inferred(cli, op, result):
    program = cli.write("p.pir", f"%x = input : f32[2, 3]\n%i = input : i32[3]\n%y = {op}\n")
    assert cli("opt", program).stdout.endswith(f" : {result}\n")


@pytest.mark.parametrize(
    ("line", "place", "cause"),
    [
        ("%y = relu(%x", "2:13", "unexpected end of line"),
        ("%y = relu(%z)", "2:11", "%z is not defined"),
        ("%y = relu(%y)", "2:11", "%y is not defined"),
        ("%x = relu(%x)", "2:1", "already defined on line 1"),
        ("%y, %y = a.b : f32[], f32[]", "2:5", "already defined"),
        ("%y = rellu(%x)", "2:6", "unknown op 'rellu'"),
        ("%y = relu(%x, %x)", "2:6", "takes 1 argument"),
        ("relu(%x)", "2:1", "has 1 result"),
        ("%y = relu(%x) {alpha = 1}", "2:6", "no attribute 'alpha'"),
        ("%y = relu(%x) : f32[3, 2]", "2:6", "the result is f32[2, 3], but f32[3, 2] is given"),
        ("%y = relu(%x) : f32[2, 3], f32[]", "2:6", "one type for each result"),
        ("%y = scale(%x)", "2:6", "'by' is missing"),
        ("%y = scale(%x) {by = 1, by = 2}", "2:25", "given twice"),
        ('%y = scale(%x) {by = "2"}', "2:6", "must be a number"),
        ("%y = dropout(%x) {p = 1.5}", "2:6", "must be from 0 to 1"),
        ("%y = dropout(%x) {p = nan}", "2:6", "must be from 0 to 1"),
        ('%y = gelu(%x) {approximate = "fast"}', "2:6", "none|tanh"),
        ("%y = gelu(%x) {approximate = tanh}", "2:30", "double quotes"),
        ("%y = gelu(%x) {approximate = \u201ctanh\u201d}", "2:30", "plain double quotes"),
        ('%y = gelu(%x) {approximate = "tanh}', "2:30", "no closing quote"),
        ("%y = matmul(%x, %x)", "2:6", "inner sizes are 3 and 2"),
        ("%y = reshape(%x) {shape = [4, -1]}", "2:6", "6 elements"),
        ("%y = reshape(%x) {shape = [-1, -1]}", "2:6", "one -1"),
        ("%y = transpose(%x) {perm = [0, 0]}", "2:6", "twice"),
        ("%y = softmax(%x) {axis = 2}", "2:6", "no axis 2"),
        ("%y = embedding(%x, %x)", "2:6", "must hold integers"),
        ("%y = input", "2:6", "type must be given"),
        ("%y = my.op(%x)", "2:6", "type must be given"),
        ("%y = input : f33[2]", "2:14", "unknown type"),
        ("%y = input : f32[-1]", "2:18", "static"),
        ("%y = input : f32[4294967296, 4294967296]", "2:6", "too large"),
        ("%y = input : f32[0, 4294967296, 4294967296]", "2:6", "too large"),
        ("%y = input : f32[99999999999999999999]", "2:18", "too large"),
        ("%y = input : f32[" + "1, " * 13 + "]", "2:54", "at most 12 axes"),
        ("%y = constant {value = 300} : u8[]", "2:6", "cannot hold"),
        ("a.b {x = " + "[" * 100 + "}", "2:74", "at most 64 deep"),
        ("%" + "y" * 2000 + " = relu(%x)", "2:1", "limit of 1024"),
        ("%y = relu(%x) \0", "2:15", "NUL"),
        ('%y = relu(%x) {role = "sideways"}', "2:16", "role must be"),
        ("%y@grad = relu(%x)", "2:11", "the compiler's"),
        ('minimize(%x) {optimizer = "sgd", lr = 1}', "2:1", "must be one number"),
        ("%y = relu(%x) {stage = 1}\n%z = relu(%y) {stage = 0}", "3:6", "must not fall"),
        ("send(%x) {to = 1}", "2:1", "--stage"),
    ],
)
def test_a_fault_gets_its_place_and_cause(cli, line, place, cause):
    cli.write("p.pir", f"%x = input : f32[2, 3]\n{line}\n")
    message = cli.refuses("split", "p.pir", "--pp", 2, "-o", "plan.json")
    assert message.startswith(f"p.pir:{place}: error: ") and cause in message
    assert [path.name for path in cli.folder.iterdir()] == ["p.pir"]


def test_every_truncation_is_read_or_refused(cli):
    for length in range(len(PROGRAM) - 90, len(PROGRAM)):
        done = subprocess.run([BINARY, "opt", cli.write("p.pir", PROGRAM[:length])], capture_output=True)
        assert done.returncode == 0 or (done.returncode == 1 and b"p.pir:" in done.stderr)
