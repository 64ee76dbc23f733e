"""Reading and printing pipesplit's own text."""

import pytest
from harness import shared_files


@pytest.mark.parametrize("case", shared_files("cases/*/"))
def test_printed_text_reads_back_unchanged(cli, case):
    printed = cli("opt", case / "program.pir").stdout
    assert "minimize(" in printed
    assert cli("opt", cli.write("again.pir", printed)).stdout == printed
