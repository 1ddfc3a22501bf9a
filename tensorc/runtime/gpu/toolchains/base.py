"""A vendor's compiler is run as a library (NVRTC, hiprtc) or as a command (nvcc, hipcc)."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from tensorc.errors import CompileError

_MAX_ERRORS_SHOWN = 5


def compile_error(compiler: str, log: str) -> CompileError:
    """Returns an error that shows the first errors in a compiler's log."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"\b(error|fatal)\b", line)] or lines
    shown = errors[:_MAX_ERRORS_SHOWN]
    return CompileError("\n".join([f"{compiler} can't compile the kernel:", *shown]))


def run_compiler(
    command: Sequence[str], file: str, source: str, outputs: Sequence[str], **variables: str
) -> tuple[str, list[bytes]]:
    """Runs a command on `source`, saved as `file`. Returns its log and the files it wrote."""
    import subprocess  # These are slow to import, and most processes compile nothing.
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, file).write_text(source, encoding="utf-8")
        done = subprocess.run(
            command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
        )
        log = done.stdout + done.stderr
        if done.returncode:
            raise compile_error(command[0], log)
        return log, [Path(folder, name).read_bytes() for name in outputs]


class RuntimeCompiler(ABC):
    """A RuntimeCompiler wraps NVRTC or hiprtc, whose bindings differ in little but a prefix."""

    name: str  # in lower case, it starts the name of each function

    @abstractmethod
    def _api(self) -> ModuleType:
        """Imports the bindings."""

    @cache  # noqa: B019 (there is one instance of each)
    def version(self) -> str | None:
        """Returns the compiler's version, or None if it isn't installed."""
        try:
            _, major, minor = self._member("Version")()
        except (ImportError, OSError, RuntimeError):  # The library is loaded at the first call.
            return None
        return f"{major}.{minor}"

    def _compile(self, program: object, flags: Sequence[str]) -> str:
        """Compiles a program, and returns its log."""
        encoded = [flag.encode() for flag in flags]
        (status,) = self._member("CompileProgram")(program, len(encoded), encoded)
        log = self._read_text(program, "ProgramLog")
        if status != self._success():
            raise compile_error(self.name, log or status.name)
        return log

    def _read(self, program: object, what: str) -> bytes:
        (size,) = self._call(f"Get{what}Size", program)
        data = bytearray(size)
        if size:
            self._call(f"Get{what}", program, data)
        return bytes(data)

    def _read_text(self, program: object, what: str) -> str:
        return self._read(program, what).rstrip(b"\0").decode(errors="replace")

    def _call(self, function: str, *args: object) -> list[Any]:
        status, *results = self._member(function)(*args)
        if status != self._success():
            raise CompileError(f"{self.name} failed with {status.name}")
        return list(results)

    def _success(self) -> object:
        return getattr(self._member("Result"), f"{self.name.upper()}_SUCCESS")

    def _member(self, name: str) -> Any:
        return getattr(self._api(), self.name.lower() + name)
