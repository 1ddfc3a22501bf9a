"""This lists all that is public. Run it to add what is new to surface.txt, which never shrinks."""

import argparse
import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path
from types import ModuleType

import autotune
import ops
import registry
import tensorc
from autotune.cli.parsing import COMMANDS, configure
from autotune.model.model import Model
from autotune.tuner.minimize import Minimum
from autotune.tuner.result import Effort, Result
from autotune.workloads.recording import Recording
from registry import space
from registry.errors import OperatorError, RecordWarning
from registry.exporting.pipeline import Exported
from registry.loading import ENTRY_POINT_GROUP
from registry.store.aliases import first_names
from tensorc import Target, schedules, script, te
from tensorc.runtime import Timings

PINS = Path(__file__).with_name("surface.txt")
ROOT = Path(tensorc.__file__).parents[1]
MODULES = """
    tensorc tensorc.te tensorc.te.mma tensorc.tir tensorc.script tensorc.script.mma
    tensorc.script.ptx tensorc.contrib.cblas tensorc.contrib.cublas tensorc.contrib.hipblas
    tensorc.numpy tensorc.numpy.linalg tensorc.nn tensorc.schedules
    registry ops autotune autotune.compat
"""
TARGETS = ("llvm -mtriple=x86_64-linux-gnu -mcpu=znver2", "cuda -arch=sm_90")
# The classes that users construct, whose arguments are promised too.
CONSTRUCTED = (Target, tensorc.Device, autotune.ConfigSpace, schedules.CascadeSum)
CONSTRUCTED += (
    schedules.Blocking,
    schedules.SimtTiling,
    schedules.MmaTiling,
    schedules.WgmmaTiling,
    schedules.TmaTiling,
)


def objects():
    """Returns a sample of each object that users get hold of, with its internal members."""
    tensor = te.compute((4,), lambda i: i)
    schedule = te.create_schedule(tensor.op)
    return {
        "Target": (Target(), "check_runs_here cpu gpu_spec spelled_out"),
        "Target.gpu": (Target("cuda -arch=sm_90").gpu, ""),
        "Device": (tensorc.cpu(), "backend"),
        "DeviceArray": (tensorc.DeviceArray, "last_queue"),
        "Expr": (te.const(1), "as_node evaluate tensor_rank"),
        "IterVar": (tensor.op.axis[0], "as_node evaluate index length start tensor_rank"),
        "Tensor": (tensor, "as_node buffer is_computed tensor_rank"),
        "Tensor.op": (tensor.op, "definition"),
        "Schedule": (schedule, "insertions"),
        "Stage": (
            schedule[tensor],
            "alignments attached_at bindings buffer_stages compute_op error is_inlined is_output "
            "is_swizzled kinds known_scope position prefetches redefine relations scope "
            "has_cluster own_region store_predicate tensorized tma unroll_steps",
        ),
        "Contraction": (schedules.Contraction, "a b definition dtype reading reduce"),
        "Blocking": (schedules.Blocking, ""),
        "SimtTiling": (schedules.SimtTiling, ""),
        "MmaTiling": (schedules.MmaTiling, ""),
        "TmaTiling": (schedules.TmaTiling, ""),
        "WgmmaTiling": (schedules.WgmmaTiling, ""),
        "CascadeSum": (schedules.CascadeSum, ""),
        "PrimFunc": (script.PrimFunc, "of_statements"),
        "script.axis": (script.axis, ""),
        "Kernel": (
            tensorc.build(schedule, [tensor]),
            "artifact call_and_describe call_and_pack default_source",
        ),
        "Timings": (Timings, ""),
        "Operator": (
            ops.dot,
            "add arguments call_repeatably current_cache is_shape output_types reload "
            "resolve_call resolve_sizes templates variants",
        ),
        "Config": (
            registry.get_config(),
            "checked_as decisions errors hints is_allowed is_tuned_only space",
        ),
        "ConfigSpace": (autotune.ConfigSpace(), "filters index_at knobs positions"),
        "SplitEntity": (space.SplitEntity, "to_json"),
        "ReorderEntity": (space.ReorderEntity, "to_json"),
        "AnnotateEntity": (space.AnnotateEntity, "to_json"),
        "OptionEntity": (space.OptionEntity, "to_json"),
        "Exported": (Exported, ""),
        "Result": (Result, "workload"),
        "Effort": (Effort, ""),
        "Model": (Model, ""),
        "Minimum": (Minimum, ""),
        "Recording": (Recording, "calls"),
    }


def surface():
    lines = [*python_names(), *facade_names(), *built_in_operators(), *command_line()]
    return sorted({*lines, *variables(), f"entry point {ENTRY_POINT_GROUP}"})


def python_names():
    for module in map(import_module, MODULES.split()):
        for name in _names(module):
            yield from _describe(f"{module.__name__}.{name}", getattr(module, name))
    yield "autotune.torch_op"  # which can't be imported without PyTorch
    yield "autotune.onnx_backend"  # nor this without ONNX, whose interface it has
    yield from _describe("autotune.compile", autotune.compile)
    for error in (OperatorError, RecordWarning):
        yield from _describe(f"registry.errors.{error.__name__}", error)
    for label, (sample, internal) in objects().items():
        kind = sample if isinstance(sample, type) else type(sample)
        for name in {*dir(sample), *inspect.get_annotations(kind)} - set(internal.split()):
            if not name.startswith("_"):
                yield from _describe(f"{label}.{name}", getattr(kind, name, None))


def facade_names():
    """Yields the facades' names. tests/autotune/compat holds their arguments to TVM's."""
    for root in map(import_module, ("autotune.compat.tvm", "autotune.compat.tvmop")):
        inner = pkgutil.walk_packages(root.__path__, f"{root.__name__}.")
        for package in [root, *(import_module(one.name) for one in inner if one.ispkg)]:
            prefix = package.__name__.removeprefix("autotune.compat.")
            yield from (f"{prefix}.{name}" for name in _names(package))


def built_in_operators():
    """Yields what their calls and C symbols depend on, and the template names that records use."""
    for name in ops.__all__:
        op = getattr(ops, name)
        first = op.templates[0]
        attrs = ", ".join(f"{attr}={value!r}" for attr, value in first.default_attrs.items())
        yield f"operator {name} attrs({attrs})"
        in_symbols = [axis for axis in first.axes if axis not in (*first.attrs, *first.optional)]
        yield f"operator {name} axes {' '.join(in_symbols)}"
        for axis, values in first.axes.items():
            yield f"operator {name} {axis}: {' '.join(repr(v).replace(' ', '') for v in values)}"
        for target in map(Target, TARGETS):
            if not any(template.serves(target) for template in op.templates):
                continue
            variants = (variant for _, variant in op.variants(target))
            variant = next(one for one in variants if "float32" in one.params.values())
            label = f"operator {name} {target.kind}"
            names = [*(param.name for param in variant.signature.params), *variant.signature.sizes]
            yield f"{label} takes {' '.join(names)}"
            for template in variant.templates:
                released, _ = first_names("ops", name, template, {})
                yield from (f"{label} template {one}" for one in (template, released))


def command_line():
    for command in COMMANDS:
        yield f"command {command}"
        if command != "run":  # which takes Python's arguments
            parser = argparse.ArgumentParser(add_help=False)
            configure(command, parser)
            needed = [action.dest for action in parser._actions if action.required]
            yield f"command {command} needs {' '.join(needed) or 'nothing'}"
            for action in parser._actions:
                for word in action.option_strings or [action.dest]:
                    count = "1" if action.nargs is None else action.nargs
                    yield f"command {command} {word} takes {count}, default {action.default!r}"
                    if action.choices:
                        yield f"command {command} {word}: {' '.join(action.choices)}"


def variables():
    for package in ("tensorc", "registry", "ops", "autotune"):
        for pattern in ("*.py", "*.ll", "*.c"):
            for path in (ROOT / package).rglob(pattern):
                found = re.findall(r'"((?:TENSORC|AUTOTUNE|OMP)_[A-Z_]+)["\\]', path.read_text())
                yield from (f"variable {name}" for name in found)


def _names(module):
    if hasattr(module, "__all__"):
        return module.__all__
    gathers = hasattr(module, "__path__") or module.__name__ == "tensorc.tir"
    return [
        name
        for name, value in vars(module).items()
        if not name.startswith("_")
        and not isinstance(value, ModuleType)
        and (gathers or (inspect.isfunction(value) and value.__module__ == module.__name__))
    ]


def _describe(name, value):
    if isinstance(value, type) and issubclass(value, Exception):
        yield f"{name} is: {' '.join(base.__name__ for base in value.__mro__[1:-2])}"
    elif inspect.isfunction(value) or value in CONSTRUCTED:
        parameters = [
            one.replace(annotation=one.empty, default=_plain(one.default))
            for one in inspect.signature(value).parameters.values()
            if one.name != "self"
        ]
        yield f"{name}{inspect.Signature(parameters)}"
    else:
        yield name


def _plain(default):
    is_plain = isinstance(default, int | float | str | tuple | None)
    return default if is_plain or default is inspect.Parameter.empty else ...


def broken(pinned, now):
    """Returns the pinned lines that none of today's lines keeps."""
    by_subject = {_subject(line): line for line in now}
    return [line for line in pinned if not _keeps(by_subject.get(_subject(line)), line)]


def _subject(line):
    return re.split(r": |(?<=\w)\(", line)[0]


def _keeps(new, old):
    """After a colon comes a list that may grow, and in brackets a signature that may."""
    if new is None or new == old:
        return new == old
    after, before = (line.removeprefix(_subject(old)) for line in (new, old))
    if before.startswith("(") and after.startswith("("):
        return _takes_the_same_calls(_parameters(after), _parameters(before))
    return set(before.split()) <= set(after.split())


def _parameters(text):
    return list(inspect.signature(eval(f"lambda {text[1:-1]}: 0", {})).parameters.values())


def _takes_the_same_calls(new, old):
    by_name, old_names = {one.name: one for one in new}, {one.name for one in old}
    for at, was in enumerate(old):
        now = by_name.get(was.name)
        if now is None or (was.default is not was.empty and repr(now.default) != repr(was.default)):
            return False
        is_named = was.kind in (was.KEYWORD_ONLY, was.VAR_KEYWORD)
        if now.kind != was.kind or not (is_named or new.index(now) == at):
            return False
    added = [one for one in new if one.name not in old_names]
    if any(one.kind == one.VAR_KEYWORD for one in old):
        return not added  # a new keyword would take one that a caller may be passing already
    return all(one.default is not one.empty or "VAR" in one.kind.name for one in added)


if __name__ == "__main__":
    pinned, now = PINS.read_text().splitlines() if PINS.exists() else [], surface()
    PINS.write_text("".join(f"{line}\n" for line in sorted({*now, *broken(pinned, now)})))
