"""`tools/dev bench` writes each benchmark's tables into the manual, and touches nothing else there."""

import pytest

import record

NAMES = sorted(path.stem.removeprefix("bench_") for path in record.HERE.glob("bench_*.py"))


@pytest.mark.parametrize("name", NAMES)
def test_results_replace_only_their_own_part(name):
    page = record.PAGE.read_text("utf-8")
    once = record.with_results(page, name, "| first \\1 |\n")
    before, after = once.split("\n\n| first \\1 |\n\n")
    assert page.startswith(before) and before.endswith(f"<!-- {name} -->")
    assert page.endswith(after) and after.startswith(f"<!-- end of {name} -->")
    assert record.with_results(once, name, "| second |") == f"{before}\n\n| second |\n\n{after}"


def test_a_page_without_the_marks_is_refused():
    with pytest.raises(SystemExit, match="<!-- end of step -->"):
        record.with_results("<!-- step -->\nold figures\n", "step", "new figures")
