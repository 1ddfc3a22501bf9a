"""Skips a test that needs a missing framework, or fails it where frameworks are promised."""

import os
from importlib import import_module

import pytest


def framework(name):
    is_promised = os.environ.get("TENSORC_REQUIRE_BACKENDS") == "1"
    return import_module(name) if is_promised else pytest.importorskip(name)
