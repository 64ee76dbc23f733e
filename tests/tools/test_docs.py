"""The manual's programs compile, its self-contained commands run, and its links lead somewhere."""

import os
import re
import subprocess

import pytest
from harness import BUILD, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [
        pytest.param(block, id=page.name) for page in PAGES for block in pattern.findall(page.read_text())
    ]


def is_self_contained(block):
    """Only pipesplit's own commands, on no program but those in examples/."""
    lines = block.replace("\\\n", " ").splitlines()
    files = re.findall(r"\S+\.(?:pir|txt|csv)\b", block)
    return (
        all(line.startswith("pipesplit ") for line in lines)
        and files
        and all(f.startswith("examples/") for f in files)
    )


@pytest.mark.parametrize("program", blocks("pir"))
def test_programs_train_or_run(cli, program):
    assert len(cli.losses(cli.write("p.pir", program), "--data", "random", "--steps", 2)) == 2


@pytest.mark.parametrize("commands", [block for block in blocks("sh") if is_self_contained(block.values[0])])
def test_commands_run(tmp_path, commands):
    for name in ("examples", "README.md"):
        (tmp_path / name).symlink_to(ROOT / name)
    environment = os.environ | {"PATH": f"{BUILD}:{os.environ['PATH']}"}
    briefly = re.sub(r"--steps \d+", "--steps 2", commands)
    done = subprocess.run(
        ["bash", "-ec", briefly], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
