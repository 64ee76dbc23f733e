"""A pytest plugin: in CI, a test may be skipped only for a reason that is listed here."""

import importlib.util
import os
import re
import shutil

import pytest
from harness import BUILD

ALLOWED = [
    "no reference data",
    "sanitize",  # What a sanitized build cannot do, the plain build's run does.
    "only with PIPESPLIT_THOROUGH=1",  # More seeds and sizes of what is tested anyway.
    # What the machine has or lacks:
    "this host has (a driver|the toolkit)",
    "network namespaces|veth pairs",
    "under 12 GiB of memory",
    "no files without a name",
    "cannot download",
    *([] if shutil.which("nvcc") else ["no stand-in for|real modules are not built"]),
]

# Without the peers their tests are put off: they are listed in this file, for a run that has them.
NEEDS_PEER = "could not import|chromium is not installed"
PUT_OFF = BUILD / "tests-that-need-peers"


def verdict(reason, has_peers):
    if re.search(NEEDS_PEER, reason) and not has_peers:
        return "put off"
    return "allowed" if re.search("|".join(ALLOWED), reason) else "refused"


def skips_of(config, kind):
    has_peers = bool(importlib.util.find_spec("torch"))
    skipped = config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", [])
    return sorted({(s.nodeid, s.longrepr[2]) for s in skipped if verdict(s.longrepr[2], has_peers) == kind})


def pytest_sessionfinish(session):
    if not os.environ.get("CI") or hasattr(session.config, "workerinput"):
        return
    PUT_OFF.write_text("".join(f"{test}\n" for test, _ in skips_of(session.config, "put off")))
    if skips_of(session.config, "refused"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    for test, reason in skips_of(config, "refused") if os.environ.get("CI") else []:
        terminalreporter.line(f"FAILED {test} - tests/support/skips.py does not allow: {reason}", red=True)
