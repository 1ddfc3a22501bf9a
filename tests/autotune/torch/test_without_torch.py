"""`torch_op` where PyTorch is missing. The other tests here are skipped then."""

import importlib
import sys

import pytest


def test_without_pytorch_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "autotune.torch.custom_op", raising=False)
    with pytest.raises(ImportError, match=r"pip install '\.\[torch\]' in a clone"):
        importlib.import_module("autotune.torch.custom_op")
