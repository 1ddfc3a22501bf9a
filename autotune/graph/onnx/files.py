"""These functions read an ONNX file, and the tensors that are in it or beside it."""

import hashlib
import math
import mmap
import os
import re
from copy import copy
from pathlib import Path
from typing import TypeAlias, cast

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, SparseTensorProto, TensorProto, numpy_helper

from autotune.graph.errors import ModelError
from autotune.graph.folding import Array

from .operators.converters import numpy_dtype

Source: TypeAlias = str | os.PathLike[str] | ModelProto

MAX_FILE_BYTES = 2**31 - 1  # of one protobuf message
_LFS_POINTER = b"version https://git-lfs"
_EXPORT_IT = "export the model to ONNX"
# What is given in a model's place, by the pattern of its first bytes. No ONNX file starts so.
_OTHER_FORMATS = {
    _LFS_POINTER: "a Git LFS pointer: run git lfs pull",
    rb"..\0\0ORTM": "in ONNX Runtime's own format: give the .onnx file that it was made from",
    rb"..\0\0TFL3": f"a TensorFlow Lite model: {_EXPORT_IT}",
    rb'....\0\0\0\0\{"': f"a safetensors file, which has only weights: {_EXPORT_IT}",
    rb"GGUF": f"a GGUF file: {_EXPORT_IT}",
    rb"PK\x03\x04": f"a zip archive, as PyTorch's files are: unpack it, or {_EXPORT_IT}",
    rb"\x1f\x8b": "compressed with gzip: unpack it",
    rb"(?i)\s*<(!doctype )?html": "a web page: download the file itself",
}
_REMARKS = ("doc_string", "metadata_props", "producer_name", "value_info")  # which aren't needed


class MissingDataError(ModelError):
    """A MissingDataError means that a tensor's external file can't be read."""


class FileStamps:
    """FileStamps tell whether a model's files have changed, as its graph goes on reading them."""

    def __init__(self) -> None:
        self._stamps: dict[Path, tuple[int, ...] | None] = {}

    def add(self, path: Path) -> None:
        if os.path.isfile(path):  # A pipe changes as it is read.
            self._stamps[path.absolute()] = _stamp(path)

    def check(self) -> None:
        """Raises ModelError if one has changed. One that is gone is still mapped, and is fine."""
        for path, stamp in self._stamps.items():
            if _stamp(path) not in (stamp, None):
                raise ModelError(f"{path} has changed since it was read, so compile it again")


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class ModelFile:
    """A ModelFile is an open model. Its external data is mapped when it is first needed."""

    def __init__(self, source: Source) -> None:
        if not isinstance(source, str | os.PathLike | ModelProto):
            raise ModelError(
                f"a model is a path or an onnx.ModelProto, not {type(source).__name__}"
            )
        self._path = None if isinstance(source, ModelProto) else Path(source)
        self._maps: dict[Path, mmap.mmap] = {}
        self._digests: dict[Path, str] = {}
        self.stamps = FileStamps()
        if self._path:
            self.stamps.add(self._path)
        self.name = str(self._path or "the model")
        self.proto: ModelProto = _parse(self._path) if self._path else cast(ModelProto, source)
        if not (self.proto.HasField("graph") and self.proto.opset_import):
            raise ModelError(f"{self.name} isn't an ONNX model, or is cut short")

    def array(self, tensor: TensorProto | SparseTensorProto) -> Array:
        """Returns a tensor's value, which may be read-only."""
        is_sparse = isinstance(tensor, SparseTensorProto)
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("it has a negative length")
            return self._densified(tensor) if is_sparse else self._dense(tensor)
        except ModelError:
            raise
        except (ValueError, TypeError, IndexError, OverflowError, MemoryError) as error:
            name = (tensor.values if is_sparse else tensor).name
            raise ModelError(f"the tensor {name!r} in {self.name} is damaged: {error}") from None

    def _dense(self, tensor: TensorProto) -> Array:
        dtype, shape = numpy_dtype(tensor.data_type), tuple(tensor.dims)
        array: Array
        if tensor.data_location != TensorProto.EXTERNAL:
            array = numpy_helper.to_array(tensor)
        elif (data := self._external_bytes(tensor)).nbytes == math.prod(shape) * dtype.itemsize:
            array = np.require(np.frombuffer(data, dtype).reshape(shape), requirements="A")
        else:  # Its elements are parts of bytes, or else ONNX says that it is damaged.
            inline = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=bytes(data))
            array = numpy_helper.to_array(inline)
        return array

    def _densified(self, tensor: SparseTensorProto) -> Array:
        values, indices = self.array(tensor.values), self.array(tensor.indices).astype(np.int64)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        if indices.ndim == 2:
            indices = np.asarray(np.ravel_multi_index(tuple(indices.T), dense.shape))
        if indices.shape != values.shape or (indices < 0).any():
            raise ValueError("its indices don't fit its values")
        dense.reshape(-1)[indices] = values
        return dense

    def _external_bytes(self, tensor: TensorProto) -> memoryview:
        entries = {one.key: one.value for one in tensor.external_data}
        path = self._external_path(entries.get("location", ""), tensor.name)
        if not math.prod(tensor.dims):
            return memoryview(b"")
        if path not in self._maps:
            if not path.is_file() or not os.access(path, os.R_OK):
                raise MissingDataError(f"can't read {path}, which holds weights of {self.name}")
            self.stamps.add(path)
            with path.open("rb") as file:
                if file.read(len(_LFS_POINTER)) in (b"", _LFS_POINTER):
                    raise MissingDataError(f"{path} is empty, or is only a Git LFS pointer")
                self._maps[path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if checksum := entries.get("checksum"):
            self._check_digest(path, checksum)
        whole, start = memoryview(self._maps[path]), int(entries.get("offset", 0))
        length = int(entries.get("length", 0)) or _stored_length(tensor)
        if not 0 <= start < start + length <= len(whole):
            raise ModelError(f"{path} is cut short: it doesn't hold the tensor {tensor.name!r}")
        return whole[start : start + length]

    def _check_digest(self, path: Path, checksum: str) -> None:
        if path not in self._digests:
            self._digests[path] = hashlib.sha1(self._maps[path], usedforsecurity=False).hexdigest()
        if self._digests[path] != checksum.lower():
            raise ModelError(f"{path} is damaged: its SHA-1 isn't the one that {self.name} gives")

    def _external_path(self, location: str, tensor: str) -> Path:
        if self._path is None:
            raise MissingDataError(
                f"the tensor {tensor!r} is in the file {location!r}, so give the model's path"
            )
        location = location.replace("\\", "/")  # as a model that was saved on Windows has it
        path = Path(os.path.realpath(self._path.parent / location))
        # In Hugging Face's cache, the model and its data are both links into one other folder.
        folders = self._path.parent.resolve(), self._path.resolve().parent
        is_relative = not os.path.isabs(location) and ".." not in Path(location).parts
        if not (is_relative and any(map(path.is_relative_to, folders))):
            raise ModelError(
                f"the tensor {tensor!r} is in {location!r}, which is outside the folder of "
                f"{self.name}"
            )
        return path


def without_links(model: ModelProto, path: str) -> tuple[ModelProto, str]:
    """Returns a model that was read from `path` and its data's folder, as others can read them.

    In Hugging Face's cache the data is a link out of the model's folder, which others refuse.
    """
    folder, real_folder = Path(path).parent, Path(path).resolve().parent
    if folder.resolve() == real_folder:
        return model, str(folder)
    unlinked = copy(model)
    entries = (one for tensor in unlinked.graph.initializer for one in tensor.external_data)
    for entry in (one for one in entries if one.key == "location"):
        real = Path(os.path.realpath(folder / entry.value))
        if not real.is_relative_to(real_folder):
            return model, str(folder)
        entry.value = str(real.relative_to(real_folder))
    return unlinked, str(real_folder)


def _stored_length(tensor: TensorProto) -> int:
    """Returns how many bytes a tensor takes in a file, where narrow elements are packed."""
    eight = numpy_helper.from_array(np.zeros(8, numpy_dtype(tensor.data_type)))
    bits = len(eight.raw_data)  # Eight elements take as many bytes as one takes bits.
    return -(-math.prod(tensor.dims) * bits // 8)


def _parse(path: Path) -> ModelProto:
    try:
        model = onnx.load_model_from_string(_read(path))
    except IsADirectoryError:
        found = [str(one) for one in sorted([*path.glob("*.onnx"), *path.glob("onnx/*.onnx")])]
        advice = f"give a file, such as {found[0]}" if found else _EXPORT_IT
        raise ModelError(f"{path} isn't an ONNX model, but a folder: {advice}") from None
    except OSError as error:
        raise ModelError(f"can't read {path}: {error.strerror}") from None
    except DecodeError:
        raise ModelError(f"{path} isn't an ONNX model, or is cut short") from None
    if _has_broken_name(model):
        raise ModelError(f"{path} is damaged: a name in it isn't UTF-8")
    return model


def _read(path: Path) -> bytes:
    """Returns a file's bytes, but doesn't read gigabytes of what can't be a model."""
    with path.open("rb") as file:
        start = file.peek()
        for pattern, what in _OTHER_FORMATS.items():
            if re.match(pattern, start, re.DOTALL):
                raise ModelError(f"{path} isn't an ONNX model, but {what}")
        if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
            raise ModelError(
                f"{path} isn't an ONNX model, which can't exceed 2 GiB: "
                "a larger one keeps its weights in external data, beside its .onnx file"
            )
        return file.read()


def _has_broken_name(message: Message) -> bool:
    """Returns whether protobuf gives a name as bytes, as it does if that isn't text."""
    if isinstance(message, TensorProto):  # Listing its fields would copy its data.
        return isinstance(message.name, bytes) or any(map(_has_broken_name, message.external_data))
    for field, value in message.ListFields():
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE) and field.name not in _REMARKS:
            for one in [value] if isinstance(value, str | bytes | Message) else value:
                if isinstance(one, bytes) or (isinstance(one, Message) and _has_broken_name(one)):
                    return True
    return False
