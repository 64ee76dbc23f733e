"""Schedules in torch's CSV, in and out."""

import pytest
from harness import shared, shared_files
from schedule_support import layout, rows_of_csv, rows_of_plan

CLEAN = "0F0,0F1,0B0,0B1\n1F0,1I0,1F1,1I1,1W0,1W1\n"


@pytest.mark.parametrize(
    "path", shared_files("schedules/torch/*.csv") + shared_files("schedules/torch/artifacts/*[!s].csv")
)
def test_torchs_files_load_as_written(cli, path):
    assert rows_of_plan(cli.json("schedule", "--schedule", path)) == rows_of_csv(path.read_text())


def test_torchs_older_spelling_is_named(cli):
    path = shared("schedules/torch/artifacts/zb1p_2rank_2stagep_comms.csv")
    assert "'2BW0' is in an older spelling" in cli.refuses("schedule", "--schedule", path)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.lower().replace(",", ", ").rstrip(),
        '\n"0F0","0F1",,"0B0","0B1",\n,,,,,\n,1F0,1I0,1F1,1I1,1W0,1W1\n,,,,,\n',
        '0F0;"(0F1;0B0)OVERLAP_F_B";0B1\n1F0;1I0;1F1;1I1;1W0;1W1\n',
        "0UNSHARD,0F0,0SEND_F0,0F1,0RECV_B0,0B0,0B1,0REDUCE_GRAD\n1RECV_F0,1F0,1I0,1SEND_B0,1F1,1I1,1W0,1W1\n",
    ],
)
def test_files_as_they_get_saved(cli, content):
    done = cli("schedule", *layout(cli.write("Mine.CSV", content), 2, 2), "--format", "torch-csv")
    assert (done.stdout, done.stderr) == (CLEAN, "")


def test_ranks_may_hold_any_stages(cli):
    cli("schedule", "--schedule", cli.write("s.csv", "1F0,1B0\n0F0,2F0,3F0,3B0,2B0,0B0\n"), "-o", "plan.json")
    cli("verify", "plan.json")
    assert [rank["stages"] for rank in cli.json("schedule", "--schedule", "s.csv")["ranks"]] == [
        [1],
        [0, 2, 3],
    ]


def test_weight_gradients_out_of_order_get_a_warning(cli):
    done = cli("schedule", "--schedule", cli.write("s.csv", CLEAN.replace("1W0,1W1", "1W1,1W0")))
    assert "warning: 1W1 sums a weight gradient out of micro-batch order" in done.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "there are no jobs"),
        ("rank,jobs\n" + CLEAN, "s.csv:1:1: error: 'rank' is not an action"),
        (CLEAN.replace("1F1", "1X1"), "s.csv:2:9: error: '1X1' is not an action"),
        (CLEAN.replace("1F1", "1F"), "'1F' is not an action"),
        (CLEAN.replace("1F1", "1F99999999999999999999"), "past the limit"),
        (CLEAN.replace("1W1", "1W1,0F0"), "stage 0 is on rank 0"),
        (CLEAN.replace("1W1", "1B1"), "s.csv:2:21: error: 1B1, backward (stage 1, micro-batch 1), repeats"),
        (CLEAN.replace("1F1,1I1", "1I1,1F1"), "1I1, backward_b (stage 1, micro-batch 1), needs 1F1 earlier"),
        (CLEAN.replace(",1W1", ""), "1W1, backward_w (stage 1, micro-batch 1), is missing"),
        ("0F0,0B0\n2F0,2B0\n", "stage 1 is in no row"),
        (
            "0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1\n",
            "rank 0 waits at 0B0 for stage 1 on rank 1; rank 1 waits at 1F1 for stage 0",
        ),
        ("1F0,0F0,1B0,0B0\n", "s.csv:1:1: error: 1F0, forward (stage 1, micro-batch 0), can never start"),
    ],
)
def test_an_impossible_schedule_is_refused_at_the_job(cli, content, cause):
    assert cause in cli.refuses("schedule", "--schedule", cli.write("s.csv", content))


def test_the_file_must_suit_the_layout(cli):
    path = cli.write("s.csv", CLEAN)
    assert "is for --pp 2 --micro-batches 2" in cli.refuses("schedule", *layout(path, 2, 4))
    assert "has 2 stages on 2 ranks" in cli.refuses("schedule", *layout(path, 2, 2, 2))


def test_torchs_waits_are_passed_over(cli):
    cli.write("waits.csv", "0F0,0SEND_F0,0B0,0WAIT_SEND_F0,0WAIT_REDUCE_GRAD\n1F0,1B0,1WAIT_SEND_B0\n")
    assert cli("schedule", "--schedule", "waits.csv", "--format", "torch-csv").stdout.split() == [
        "0F0,0B0",
        "1F0,1B0",
    ]
