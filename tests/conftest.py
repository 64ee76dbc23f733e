"""Fixtures for the tests that drive the command line."""

import pytest
from harness import Cli

pytest_plugins = ["skips"]


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)
