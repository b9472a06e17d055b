"""Stored results and trained models, which the repository does not hold."""

import os
from pathlib import Path

import pytest


def stored_file(name):
    """Its path under FASTATTN_VECTORS. Skips the test if that is not set."""
    if not (folder := os.environ.get("FASTATTN_VECTORS")):
        pytest.skip("FASTATTN_VECTORS is not set")
    return Path(folder, name)
