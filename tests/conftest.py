"""Fixtures for the tests that drive the command line."""

import os

import pytest
from harness import BUILD, Cli

pytest_plugins = ["skips"]
os.environ["PIPESPLIT_BUILD"] = str(BUILD)  # as a whole path, for processes that start in other folders


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)
