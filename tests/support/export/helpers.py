"""These helpers store tuned records, and call an exported library as a C program would."""

import ctypes
import fcntl
import importlib.util
import os
import subprocess
from pathlib import Path

import numpy as np

import registry
from registry.store import Store, Trial
from tensorc import Target, get_num_threads

from . import operators

HERE = Path(__file__).parent
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}


def add_record(
    db, operator, values, config, threads=None, target=None, template=None, ranges=None, **fields
):
    variant, sizes = operator.resolve_sizes(values, target or Target())
    name = template or variant.default.template.name
    trial = Trial(name, variant.compute_hashes[name], config, **{"seconds": 1e-6, **fields})
    with Store(db) as store:
        workload = variant.workload(sizes, threads or get_num_threads())
        store.add(workload.with_ranges(ranges or {}), [trial])


def once_in_a_run(base, name, fill):
    """Returns a folder that xdist's workers share. `base` is pytest's temporary folder."""
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with open(folder.with_suffix(".lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(folder.glob("*.so")):
            fill(folder)
    return folder


def shared_export(base):
    """Returns the folder of one library, `myops`, for all the tests that only read it."""
    return once_in_a_run(base, "shared_export", _export_all)


def _export_all(folder):
    db = folder.with_suffix(".db")
    add_record(db, operators.dot, {"M": 4, "K": 3, "N": 5}, {"rows": 2})
    add_record(db, operators.marked, {"N": 4}, {"mark": 10})
    add_record(db, operators.marked, {"N": 8}, {"mark": 20})
    add_record(db, operators.batch_add, {"B": 3, "B_Y": 1, "N": 2}, {})
    add_record(db, operators.positive, {}, {})
    registry.export(operators.ALL, folder, name="myops", db=db)


def import_loader(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def longs(*values):
    return (ctypes.c_int64 * len(values))(*values)


def dl(array, **fields):
    strides = longs(*(stride // array.itemsize for stride in array.strides))
    dtype = _TYPE_CODES[array.dtype.kind], array.itemsize * 8, 1
    tensor = DLTensor(array.ctypes.data, 1, 0, array.ndim, *dtype, longs(*array.shape), strides)
    tensor.array = array
    for name, value in fields.items():
        setattr(tensor, name, value)
    return tensor


class CLibrary:
    """A call returns the error message, or "" if it succeeded."""

    def __init__(self, folder, name="myops"):
        self.name, self.cdll = name, ctypes.CDLL(str(folder / f"lib{name}.so"))
        self.last_error = self.cdll[f"{name}_last_error"]
        self.last_error.restype = ctypes.c_char_p

    def typed(self, entry, *args):
        def convert(arg):
            if isinstance(arg, np.ndarray):
                return ctypes.c_void_p(arg.ctypes.data)
            return ctypes.c_int64(arg) if isinstance(arg, int) else arg

        return self._call(entry, [convert(arg) for arg in args])

    def dlpack(self, entry, *args):
        tensors = [dl(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
        return self._call(entry, [tensor and ctypes.byref(tensor) for tensor in tensors])

    def _call(self, entry, args):
        status = self.cdll[f"{self.name}_{entry}"](*args)
        return (self.last_error().decode() or "failed without a message") if status else ""


class Packed(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t), ("key", ctypes.c_uint64))
