"""Packs a library and its loader as a wheel."""

import base64
import hashlib
import keyword
import re
import stat
import sys
import zipfile
from pathlib import Path

from tensorc import ArgumentError

from .build_files import VERSION
from .library import Library


def check_package_name(name: str) -> None:
    is_taken = keyword.iskeyword(name) or name in sys.stdlib_module_names or name.lower() == "numpy"
    if is_taken or name != name.strip("_"):
        raise ArgumentError(
            f"a wheel can't be called {name!r}: its name can't start or end with _, "
            "or be a keyword, a standard module or numpy"
        )


def write_wheel(library: Library, folder: Path) -> Path:
    """From the files that are already in `folder`."""
    name, tag = library.name, f"py3-none-linux_{library.host.cpu.arch}"
    stem = f"{re.sub('_+', '_', name).lower()}-{VERSION}"
    info = f"{stem}.dist-info"
    files = {f"{name}/__init__.py": (folder / f"{name}.py").read_bytes()}
    for file in (library.file_name, f"{name}.h", f"{name}.json"):
        files[f"{name}/{file}"] = (folder / file).read_bytes()
    files[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {VERSION}\n"
        "Summary: Operators exported by op-autotune\n"
        "Requires-Python: >=3.10\nRequires-Dist: numpy\n"
    ).encode()
    files[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: op-autotune\nRoot-Is-Purelib: false\nTag: {tag}\n"
    ).encode()
    rows = [f"{file},sha256={_digest(data)},{len(data)}\n" for file, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()

    path = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for file, data in files.items():
            member = zipfile.ZipInfo(file)  # dated 1980, so that the bytes don't depend on the time
            member.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    return path


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
