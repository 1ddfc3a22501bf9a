"""entries.c holds a model's functions, and its programs as the tables of native/model_tables.h."""

from collections.abc import Sequence
from string import Template

from autotune.model.executor import has_work, label_of
from autotune.model.inputs import describe_requirement
from autotune.model.program import Address, Kernel, Program, Step
from registry.exporting.c_tables import (
    OPERATORS,
    braces,
    c_array,
    c_dim,
    c_string,
    common_definitions,
    kernel_table,
    variant_table,
)
from registry.exporting.conditions import ALWAYS
from registry.exporting.header import native_files
from tensorc.runtime import Dim, describe_cuda_driver, required_cuda_version

from .library import ModelLibrary, artifacts_of
from .weights import FORMAT, MAGIC, Extent, Header


def entries_text(library: ModelLibrary, programs: Sequence[str], header: Header) -> str:
    """Returns the C source, given the `ProgramTable.text` of each program."""
    name, signature = library.name, library.signature
    needs = [_needs(program, at) for at, program in enumerate(library.programs)]
    model = braces(
        variant_table(name, signature, signature.sizes, needs),
        len(library.tensors(is_output=False)),
        sum(target.gpu is not None for target in library.targets),
        "tensorc_programs",
        c_string(library.weights_name),
        braces(braces(*MAGIC), FORMAT, header.file_bytes, braces(*header.identity)),
    )
    listed = braces(*(f"&tensorc_program_{at}" for at in range(len(programs))))
    functions = Template(native_files(__package__)["model_functions.c"])
    lines = [
        '#include "tables.h"',
        '#include "model_tables.h"',
        f'#include "../{name}.h"',  # so that the compiler proves that it declares what is here
        *common_definitions(library, (one for p in library.programs for one in artifacts_of(p))),
        *programs,
        f"static const struct tensorc_program *const tensorc_programs[] = {listed};",
        f"const struct tensorc_model tensorc_model = {model};",
        f"static const struct {name}_signature tensorc_signature = {_public_signature(library)};",
        functions.substitute(name=name, has_cuda=int(library.has_cuda)),
    ]
    return "\n".join(lines)


def _public_signature(library: ModelLibrary) -> str:
    dims = [c_string(dim) for dim in library.signature.sizes]
    inputs, outputs = (
        [braces(c_string(one.name), c_string(one.dtype), len(one.shape or ())) for one in side]
        for side in map(library.tensors, (False, True))
    )
    tensors = [c_array(f"struct {library.name}_tensor", side) for side in (inputs, outputs)]
    return braces(len(dims), len(inputs), len(outputs), c_array("char *const", dims), *tensors)


def _needs(program: Program, target: int) -> str:
    """Returns a `struct tensorc_kernel` with no code, which asks all that the program's do."""
    plan = "NULL"
    if gpu := program.plan.target.gpu:
        artifacts = artifacts_of(program)
        version = max((required_cuda_version(one.code) for one in artifacts), default=0)
        shared_bytes = max((one.plan.shared_bytes for one in artifacts if one.plan), default=0)
        driver = c_string(describe_cuda_driver(version))
        fields = braces("NULL", gpu.capability, shared_bytes, version, driver)
        plan = f"&(const struct tensorc_plan){fields}"
    return braces(f"&tensorc_targets[{target}]", "NULL", plan, c_dim(ALWAYS, ()))


class ProgramTable:
    """A ProgramTable writes one of a library's programs as a `struct tensorc_program`."""

    def __init__(self, library: ModelLibrary, at: int, extents: Sequence[Extent]) -> None:
        self._name, self._at, self._extents = library.name, at, extents
        self._program = library.programs[at]
        self._values = _Values(self._program.plan.dims)
        self._kernels: dict[str, str] = {}  # each initializer's name, as layers share kernels

    def text(self) -> str:
        program, value = self._program, self._values.index
        steps = [self._step(step) for step in program.steps]
        equalities = [
            braces(value(a), value(b), c_string(describe_requirement(program.plan, a, b)))
            for a, b in program.plan.requirements
        ]
        arena_bytes, streamed = value(program.arena_bytes), _streamed_weights(program)
        scratch_bytes = braces(*map(value, program.scratch_bytes))
        lists = {
            "formula": [braces(*formula) for formula in self._values.formulas],
            "equality": equalities,
            "weight": [
                braces(*(f"{number}u" for number in extent), int(at not in streamed))
                for at, extent in enumerate(self._extents)
            ],
            "model_step": steps,
        }
        table = braces(
            c_string(str(program.plan.target)),
            arena_bytes,
            scratch_bytes,
            *map(len, lists.values()),
            *(c_array(f"struct tensorc_{element}", rows) for element, rows in lists.items()),
        )
        lines = [f"static const struct tensorc_kernel {n} = {t};" for t, n in self._kernels.items()]
        lines.append(f"static const struct tensorc_program tensorc_program_{self._at} = {table};")
        return "\n".join(lines)

    def _step(self, step: Step) -> str:
        kernels = [self._bound_kernel(kernel) for kernel in step.kernels]
        return "\n  " + braces(
            c_string(f"{self._name}_run: {label_of(step.call)}"),
            self._values.index(has_work(step.call)),
            len(kernels),
            c_array("struct tensorc_bound_kernel", kernels),
        )

    def _bound_kernel(self, kernel: Kernel) -> str:
        table = kernel_table(kernel.artifact, self._at, c_dim(kernel.when, self._program.plan.dims))
        name = self._kernels.setdefault(table, f"tensorc_code_{self._at}_{len(self._kernels)}")
        words = [self._address(one) if one else self._word(0) for one in kernel.tensors]
        words += [self._word(size) for size in kernel.sizes]
        array = c_array("struct tensorc_word", words)
        return braces(f"&{name}", len(kernel.tensors), len(words), array)

    def _address(self, address: Address) -> str:
        region, at, offset = address
        if region == "output":
            at += len(self._program.plan.inputs)
        return self._word(offset, "tensor" if region in ("input", "output") else region, at)

    def _word(self, value: Dim, region: str = "nowhere", at: int = 0) -> str:
        return braces(f"tensorc_{region}", at, self._values.index(value))


def _streamed_weights(program: Program) -> set[int]:
    """Returns the weights that a kernel likely reads whole: it packed them, or checks no index."""
    return {
        address.at
        for step in program.steps
        for kernel in step.kernels
        for at, address in enumerate(kernel.tensors)
        if address and address.region == "weight"
        if at >= len(step.call.operands) or not kernel.artifact.errors
    }


class _Values:
    """_Values numbers the dimensions, and then each distinct formula after its two sides."""

    def __init__(self, dims: Sequence[str]) -> None:
        self._dims = dims
        self.formulas: dict[tuple[int, int, str], int] = {}
        # An arena's offsets nest in each other, and hashing one would walk its whole tree.
        self._by_identity: dict[int, tuple[Dim, int]] = {}

    def index(self, dim: Dim) -> int:
        if isinstance(dim, str):
            return self._dims.index(dim)
        if not isinstance(dim, tuple):
            return self._add(dim, 0, "c")
        if id(dim) not in self._by_identity:
            index = self._add(self.index(dim[1]), self.index(dim[2]), OPERATORS[dim[0]])
            self._by_identity[id(dim)] = dim, index
        return self._by_identity[id(dim)][1]

    def _add(self, left: int, right: int, op: str) -> int:
        index = len(self._dims) + len(self.formulas)
        return self.formulas.setdefault((left, right, f"'{op}'"), index)
