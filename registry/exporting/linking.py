"""The entries, kernels and thread pool are linked into a shared library and an archive."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from tensorc import Target, TargetError
from tensorc.runtime import Artifact, runtime_object
from tensorc.support import cached_bytes

from .c_tables import image_name
from .errors import ExportError
from .header import native_files
from .library import Binary

_MACHINES = {"x86_64": 62, "aarch64": 183}  # in an ELF header


def find_compiler(target: Target) -> list[str]:
    """Returns the command of $CC, or else of the usual C compiler for the target's CPU."""
    if "linux" not in target.cpu.triple:
        raise TargetError(f"export writes libraries for Linux, not for {target.cpu.triple}")
    arch = target.cpu.arch
    usual = "cc" if arch == Target().cpu.arch else f"{arch}-linux-gnu-gcc"
    try:
        program, *options = shlex.split(os.environ.get("CC", "")) or [usual]
    except ValueError as error:
        raise ExportError(f"can't read CC: {error}") from None
    if (path := shutil.which(program)) is None:
        raise ExportError(f"export needs a C compiler, and {program!r} wasn't found; set CC to one")
    return [os.path.abspath(path), *options]


def link(
    library: Binary,
    entries: str,
    artifacts: Iterable[Artifact],
    compiler: list[str],
    folder: Path,
    more_native: Mapping[str, str] = {},
    runtime_unit: str = "runtime.c",
) -> None:
    """Writes the shared library and the archive into `folder`, which already holds the header.

    Args:
        library: What to link.
        entries: The C source of its functions and tables.
        artifacts: The kernels that those name.
        compiler: What `find_compiler` gave.
        folder: A staging folder.
        more_native: The texts of C files to put beside those of `native`, by name.
        runtime_unit: The file that includes all the runtime's others.
    """
    native = native_files() | dict(more_native)
    sources = folder / "sources"
    sources.mkdir()
    for name, content in _sources(library, native | {"entries.c": entries}, artifacts).items():
        (sources / name).write_bytes(content)

    # Paths are relative, so that the bytes don't depend on the folder.
    def run(*command: str) -> str:
        failed = f"{command[0]} couldn't link {library.file_name}"
        if not shutil.which(command[0]):
            raise ExportError(f"{failed}: it wasn't found; install binutils")
        done = subprocess.run(
            command, cwd=sources, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            output = "\n".join(done.stderr.splitlines()[:12]) or f"exit status {done.returncode}"
            raise ExportError(f"{failed}:\n{output}")
        return done.stdout.strip()

    def tool(name: str) -> str:
        return run(*compiler, f"-print-prog-name={name}")

    arch, prefix_map = library.host.cpu.arch, f"-ffile-prefix-map={sources}=."
    flags = ["-c", "-std=gnu11", "-fPIC", "-pthread"]
    if library.has_cuda:
        flags.append("-DTENSORC_CUDA")
    if arch == "x86_64":  # This code runs before the CPU is known, whatever the compiler's default.
        flags.append("-march=x86-64")

    def compile_runtime() -> bytes:
        run(*compiler, *flags, prefix_map, "-O2", runtime_unit, "-o", "runtime.o")
        return (sources / "runtime.o").read_bytes()

    version = run(*compiler, "--version")
    key = ["exported runtime", *compiler, version, *flags, *native.values()]
    (sources / "runtime.o").write_bytes(runtime := cached_bytes(key, compile_runtime))
    if runtime[18:19] != bytes([_MACHINES[arch]]):
        raise ExportError(f"{compiler[0]} doesn't compile for {arch}; set CC to one that does")
    # Entries only pass their arguments on, and optimizing thousands of them takes long.
    run(*compiler, *flags, prefix_map, "-O0", "entries.c")
    # This makes one object with only its entries global, so a program can link several.
    run(*compiler, "-r", "-nostdlib", "-Wl,-z,noexecstack", "@objects.txt", "-o", "library.o")
    run(tool("objcopy"), "--keep-global-symbols=symbols.txt", "library.o")
    run(tool("ar"), "rcsD", f"../{library.archive_name}", "library.o")
    run(
        *compiler,
        *("-shared", "library.o", *library.system_libraries),
        *("-o", f"../{library.file_name}", f"-Wl,-soname,{library.file_name}"),
        "-Wl,--version-script=symbols.map",
        "-Wl,-z,defs",
        "-Wl,-z,noexecstack",
        "-Wl,-z,nodelete",  # The pool's threads outlive dlclose, so their code must too.
    )


def _sources(
    library: Binary, texts: Mapping[str, str], artifacts: Iterable[Artifact]
) -> dict[str, bytes]:
    files = {name: text.encode() for name, text in texts.items()}
    visible = "".join(f"    {symbol};\n" for symbol in library.symbols)
    files["symbols.map"] = f"{{\n  global:\n{visible}  local: *;\n}};\n".encode()
    files["symbols.txt"] = "".join(f"{symbol}\n" for symbol in library.symbols).encode()
    files["support.o"] = runtime_object(library.host)
    for artifact in artifacts:  # Equal names are equal code.
        name = f"{image_name(artifact)}.cubin" if artifact.plan else f"{artifact.symbol}.o"
        files[name] = artifact.code
    objects = ["entries.o", "runtime.o", *(name for name in files if name.endswith(".o"))]
    files["objects.txt"] = "\n".join(objects).encode()
    return files
