"""Includes go one way: down the order of docs/architecture.md, and never round in a circle."""

import graphlib
import re

from harness import ROOT

TOPS = ["include", "ir", "grammar", "passes", "runtime", "tools/cli"]
SOURCES = [
    path
    for top in TOPS
    for path in (ROOT / top).rglob("*")
    if re.fullmatch(r"\.([chly]|cuh?|inc)", path.suffix)
]
USES = {
    path.relative_to(ROOT): [
        found.relative_to(ROOT)
        for name in re.findall(r'#include "(.*?)"', path.read_text())
        for found in (ROOT / name, ROOT / "include" / name)
        if found.exists()
    ]
    for path in SOURCES
}


def test_a_folder_uses_only_those_listed_before_it():
    table = re.findall(r"^\| (`[^|]*/`) \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
    order = re.findall(r"`(.*?)/`", " ".join(table))
    assert {str(path.parent) for path in USES} <= set(order)
    place = {folder: i for i, folder in enumerate(order)}
    upwards = [f"{a} -> {b}" for a in USES for b in USES[a] if place[str(b.parent)] > place[str(a.parent)]]
    assert not upwards


def test_the_command_uses_only_the_public_headers():
    used = {b.parts[0] for a in USES if a.parts[0] == "tools" for b in USES[a]}
    assert used == {"include", "tools"}


def test_no_headers_include_each_other():
    assert len(list(graphlib.TopologicalSorter(USES).static_order())) == len(USES)
