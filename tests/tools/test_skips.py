"""CI fails on a skip that it does not expect."""

import os
import subprocess
import sys

import pytest
from harness import ROOT
from skips import verdict


@pytest.mark.parametrize(("reason", "status"), [("no reference data here", 0), ("it was too hard", 1)])
def test_only_a_listed_reason_passes(tmp_path, reason, status):
    (tmp_path / "CMakeCache.txt").write_text("")
    (tmp_path / "test_one.py").write_text(f"import pytest\ndef test_one(): pytest.skip({reason!r})\n")
    places = {"PYTHONPATH": str(ROOT / "tests" / "support"), "PIPESPLIT_BUILD": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "skips", "-n", "1"],
        cwd=tmp_path,
        env={**os.environ, **places, "CI": "true"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout
    assert ("does not allow" in done.stdout) == bool(status)


def test_a_missing_peer_is_put_off_only_once():
    reason = "could not import 'paddle'"
    assert (verdict(reason, has_peers=False), verdict(reason, has_peers=True)) == ("put off", "refused")
