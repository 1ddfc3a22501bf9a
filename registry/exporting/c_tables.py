"""These functions write the C initializers of the structures in native/tables.h."""

import hashlib
from collections.abc import Iterable, Sequence

from tensorc import Target, dtypes
from tensorc.runtime import (
    Artifact,
    BroadcastSize,
    Dim,
    KernelLaunch,
    Param,
    Signature,
    SolveSize,
    TensorMap,
    describe_cuda_driver,
    format_shape,
    required_cuda_version,
)
from tensorc.target import required_features

from .library import Binary, TypedEntry, solving_steps

_TYPE_CODES = {
    "int": "kDLInt",
    "uint": "kDLUInt",
    "float": "kDLFloat",
    "bfloat": "kDLBfloat",
    "bool": "kDLBool",
}
OPERATORS = {"+": "+", "*": "*", "//": "/", "%": "%", "min": "<", "max": ">"}


def common_definitions(library: Binary, artifacts: Iterable[Artifact]) -> list[str]:
    """Returns what every library's C source has: its kernels, its targets and two functions."""
    targets = braces(*map(_target, library.targets), "{0}")
    return [
        *dict.fromkeys(
            _image_definition(image_name(artifact))
            if artifact.plan
            else f"int32_t {artifact.symbol}(const uint64_t *words);"
            for artifact in artifacts
        ),
        f"struct tensorc_target tensorc_targets[] = {targets};",
        f"const char *{library.name}_last_error(void) {{ return tensorc_last_error(); }}",
        f"void {library.name}_set_num_threads(int n) {{ tensorc_set_num_threads(n); }}",
    ]


def _target(target: Target) -> str:
    rows = [braces(c_string(name), *numbers) for name, *numbers in required_features(target)]
    features = c_array("struct tensorc_feature", [*rows, "{0}"])
    return braces(c_string(target.gpu.arch if target.gpu else target.cpu.name), features)


def variant_table(
    symbol: str,
    signature: Signature,
    passed: Sequence[str],
    kernels: Sequence[str],
    entry: TypedEntry | None = None,
) -> str:
    """Returns the initializer of a `struct tensorc_variant`: an entry's, or else a stage's."""
    sizes, params = signature.sizes, signature.params
    packed_sizes = entry.packed_sizes if entry else []
    constants, flattened = (entry.constants, entry.flattened) if entry else ([], [])
    typed_steps = solving_steps(signature, [False] * len(params), passed)
    dlpack_steps = solving_steps(signature, [True] * len(params)) if entry else []
    broadcasts = [
        braces(sizes.index(own), c_dim(full, sizes)) for own, full in signature.broadcasts
    ]
    described = [
        _param(param, sizes, at in constants, at in flattened) for at, param in enumerate(params)
    ]
    lists: dict[str, tuple[str, Sequence[object]]] = {
        "params": ("struct tensorc_param", described),
        "sizes": ("char *const", [c_string(name) for name in sizes]),
        "broadcasts": ("struct tensorc_broadcast", broadcasts),
        "typed_steps": ("struct tensorc_step", [_step(step, sizes) for step in typed_steps]),
        "dlpack_steps": ("struct tensorc_step", [_step(step, sizes) for step in dlpack_steps]),
        "kernels": ("struct tensorc_kernel", kernels),
        "packed_sizes": ("int", [sizes.index(name) for name in packed_sizes]),
    }
    fields = [f".symbol = {c_string(symbol)}"]
    for name, (element, items) in lists.items():
        fields.append(f".{name}_count = {len(items)}, .{name} = {c_array(element, items)}")
    return "{\n  " + ",\n  ".join(fields) + "\n}"


def _param(param: Param, sizes: Sequence[str], is_constant: bool, is_flattened: bool) -> str:
    shape = param.shape or ()
    return braces(
        c_string(param.name),
        "NULL" if param.shape is None else c_string(format_shape(shape)),
        braces(_TYPE_CODES[param.dtype.rstrip("0123456789")], dtypes.bits(param.dtype), 1),
        int(param.is_output),
        int(is_constant),
        int(is_flattened),
        len(shape),
        c_dims(shape, sizes),
        sizes.index(param.name) if param.name in sizes else -1,
    )


def _step(step: SolveSize | BroadcastSize, sizes: Sequence[str]) -> str:
    size = sizes.index(step.size)
    if isinstance(step, BroadcastSize):
        return braces(f".size = {size}", ".param = -1")
    axis = -1 if step.length.axis is None else step.length.axis
    return braces(
        size, step.length.param, axis, c_dim(step.scale, sizes), c_dim(step.offset, sizes)
    )


def kernel_table(artifact: Artifact, target: int, when: str, **optional: str) -> str:
    return braces(
        f"&tensorc_targets[{target}]",
        "NULL" if artifact.plan else artifact.symbol,
        _plan_table(artifact) if artifact.plan else "NULL",
        when,
        len(artifact.errors),
        c_array("char *const", [c_string(error) for error in artifact.errors]),
        *(f".{field} = {value}" for field, value in optional.items()),
    )


def image_name(artifact: Artifact) -> str:
    """Returns the symbol of a kernel's cubin, and the stem of the file that holds it."""
    return f"tensorc_image_{hashlib.sha256(artifact.code).hexdigest()[:32]}"


def _image_definition(name: str) -> str:
    # The assembler reads the file, which is far quicker than an array's initializer.
    lines = [".pushsection .rodata", ".balign 64", f".globl {name}", f".hidden {name}", f"{name}:"]
    lines += [f'.incbin "{name}.cubin"', ".byte 0", ".popsection"]
    text = c_string("\n".join(lines))
    return f'__asm__({text});\nextern const char {name}[] __attribute__((visibility("hidden")));'


def _plan_table(artifact: Artifact) -> str:
    """Returns a pointer to a `struct tensorc_plan`."""
    plan, gpu = artifact.plan, Target(artifact.target).gpu
    assert plan and gpu
    cuda_version = required_cuda_version(artifact.code)
    signature = artifact.signature
    names = [*signature.sizes, *(param.name for param in signature.params)]
    requirements = [braces(c_dim(margin, names), error) for margin, error in plan.requirements]
    fields = braces(
        image_name(artifact),
        gpu.capability,
        plan.shared_bytes,
        cuda_version,
        c_string(describe_cuda_driver(cuda_version)),
        braces(*gpu.max_grid),
        len(plan.launches),
        len(plan.temporaries),
        len(requirements),
        c_array("struct tensorc_launch", [_launch(launch, names) for launch in plan.launches]),
        c_dims(plan.temporaries, names),
        c_array("struct tensorc_requirement", requirements),
        int(plan.has_status),
    )
    return f"&(const struct tensorc_plan){fields}"


def _launch(launch: KernelLaunch, names: Sequence[str]) -> str:
    maps = [_tensor_map(one, names) for one in launch.tensor_maps]
    return braces(
        c_string(launch.symbol),
        braces(*(c_dim(length, names) for length in launch.grid)),
        braces(*launch.block),
        launch.shared_bytes,
        len(launch.args),
        len(maps),
        c_array("int", [slot for slot, _ in launch.args]),
        c_array("struct tensorc_tensor_map", maps),
    )


def _tensor_map(tensor_map: TensorMap, names: Sequence[str]) -> str:
    return braces(
        tensor_map.slot,
        dtypes.itemsize(tensor_map.dtype),
        tensor_map.swizzle_bytes,
        len(tensor_map.shape),
        c_dims(tensor_map.shape[::-1], names),
        c_array("uint32_t", tensor_map.box[::-1]),
    )


def c_dim(length: Dim, sizes: Sequence[str]) -> str:
    if isinstance(length, tuple):
        return braces(f"'{OPERATORS[length[0]]}'", 0, c_dims(length[1:], sizes))
    if isinstance(length, str):
        return braces("'s'", sizes.index(length), "NULL")
    return braces("'c'", length, "NULL")


def c_dims(lengths: Iterable[Dim], sizes: Sequence[str]) -> str:
    return c_array("struct tensorc_dim", [c_dim(length, sizes) for length in lengths])


def c_string(text: str) -> str:
    """Returns a literal for a user's text, which must never become code."""

    def escape(byte: int) -> str:
        is_plain = 32 <= byte < 127 and chr(byte) not in '"\\?'  # ? can start a trigraph
        return chr(byte) if is_plain else f"\\{byte:03o}"

    return f'"{"".join(map(escape, text.encode(errors="backslashreplace")))}"'


def c_array(element: str, items: Sequence[object]) -> str:
    return f"(const {element}[]){braces(*items)}" if items else "NULL"


def braces(*items: object) -> str:
    return "{" + ", ".join(map(str, items)) + "}"
