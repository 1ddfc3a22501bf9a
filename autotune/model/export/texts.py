"""NAME.h, NAME.json and NAME.py describe a model to C, to tools and to Python.

A manifest's format may gain keys, but never change or lose one.
"""

import json
from string import Template

from autotune.model.program import Program
from registry.exporting.conditions import ALWAYS
from registry.exporting.header import c_comment, native_files
from registry.exporting.manifest import describe_target, finite
from registry.exporting.package import loader_code
from tensorc.runtime import format_shape

from . import weights
from .library import ModelLibrary

FORMAT = 1

_RUN_CUDA = """
/* The same on device memory, aligned to 16 bytes. It queues its work on `stream`, and waits. */
int {name}_run_cuda(struct {name}_context *context, const int64_t *dims,
    const struct {name}_input *inputs, const struct {name}_output *outputs, void *stream);
"""


def header_text(library: ModelLibrary) -> str:
    lines = [f"dims[{at}] is {dim}" for at, dim in enumerate(library.signature.sizes)]
    for side, is_output in (("inputs", False), ("outputs", True)):
        lines += [
            f"{side}[{at}] is {one.name}: {one.dtype} {format_shape(one.shape or ())}"
            for at, one in enumerate(library.tensors(is_output))
        ]
    return Template(native_files(__package__)["model_library.h"]).substitute(
        name=library.name,
        contents="\n".join(map(c_comment, lines)),
        cuda=_RUN_CUDA.format(name=library.name) if library.has_cuda else "",
    )


def loader_text(library: ModelLibrary) -> str:
    arguments = f"{library.name!r}, {json.dumps(_interface(library))!r}"
    return f"{loader_code(__package__)}\n\n_load({arguments})\n"


def manifest_text(library: ModelLibrary, header: weights.Header) -> str:
    manifest = {
        "format": FORMAT,
        "kind": "model",
        "name": library.name,
        "library": library.file_name,
        "weights": {
            "file": library.weights_name,
            "format": weights.FORMAT,
            "bytes": header.file_bytes,
            "identity": header.identity.hex(),
        },
        **_interface(library),
        "targets": [_target(program) for program in library.programs],
    }
    return json.dumps(finite(manifest), indent=1) + "\n"


def _interface(library: ModelLibrary) -> dict[str, object]:
    inputs, outputs = (
        [{"name": one.name, "dtype": one.dtype, "shape": one.shape} for one in side]
        for side in map(library.tensors, (False, True))
    )
    return {"dims": library.signature.sizes, "inputs": inputs, "outputs": outputs}


def _target(program: Program) -> dict[str, object]:
    steps = [
        {
            "op": step.call.variant.op,
            "nodes": step.call.sources,
            "kernels": [
                {
                    "when": None if kernel.when == ALWAYS else kernel.when,
                    "template": kernel.choice.candidate.template.name,
                    "config": kernel.choice.candidate.values,
                    "is_tuned": kernel.choice.record is not None,
                }
                for kernel in step.kernels
            ],
        }
        for step in program.steps
    ]
    plan = program.plan
    target = {"name": str(plan.target), **describe_target(plan.target)}
    return {**target, "requirements": plan.requirements, "steps": steps}
