"""A .pt2 file is loaded by PyTorch, once the types that it takes and returns are known to that."""

import importlib
import os
import re
import zipfile
from contextlib import suppress

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import SERIALIZED_TYPE_TO_PYTHON_TYPE

from autotune.errors import headline
from autotune.graph.errors import ModelError

_TYPE = re.compile(rb'\\"type\\": \\"([\w.]+)\\"')  # in a structure, which is JSON inside JSON


def load_program(path: str) -> ExportedProgram:
    """Returns the program in a file. Like any unpickling, this can run code that the file names."""
    if not os.path.isfile(path):
        raise ModelError(f"there is no file {path}")
    try:
        with zipfile.ZipFile(path) as archive:
            texts = [archive.read(name) for name in archive.namelist() if name.endswith(".json")]
    except (zipfile.BadZipFile, OSError) as error:
        raise ModelError(f"{path} is damaged, or isn't from torch.export.save: {error}") from None
    for name in dict.fromkeys(name.decode() for text in texts for name in _TYPE.findall(text)):
        if name not in SERIALIZED_TYPE_TO_PYTHON_TYPE:
            with suppress(ImportError, ValueError):  # Transformers registers its outputs then.
                importlib.import_module(name.rpartition(".")[0])
        if name not in SERIALIZED_TYPE_TO_PYTHON_TYPE:
            raise ModelError(
                f"{path} takes or returns {name}, which PyTorch doesn't know here; install its "
                "package, or export a module that has only tuples and dicts of tensors"
            )
    try:
        return torch.export.load(path)
    except Exception as error:  # Its errors have no base class of their own.
        raise ModelError(f"PyTorch can't load {path}: {headline(error)}") from None
