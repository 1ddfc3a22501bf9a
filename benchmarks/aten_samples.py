"""This compares each claimed ATen operator with eager PyTorch, on PyTorch's own OpInfo samples.

python benchmarks/aten_samples.py                                    # all operators
python benchmarks/aten_samples.py 'div.*' gather --cap 40            # more samples of a few
python benchmarks/aten_samples.py --infos '*pool*' --dtypes float16  # those of some OpInfos

Each sample first runs in eager, forward and backward, and its ATen calls are recorded. Of each
overload's calls, those that differ most are then compiled, and so are some whole samples. A call
runs a second time with extreme values, where it must raise an error if eager does.
"""

import argparse
import math
import multiprocessing
import operator
import re
import sys
import traceback
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache, partial
from importlib import import_module
from itertools import chain, islice
from typing import NamedTuple

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from autotune.graph.fx.decompositions import decompositions
from autotune.graph.fx.importer import overload_name
from autotune.graph.fx.operators.converters import CONVERTERS, DECOMPOSED
from autotune.torch.fallbacks import mutates
from autotune.torch.partition import Partition
from autotune.torch.region import Region

aten = torch.ops.aten

CLAIMED = frozenset({*CONVERTERS, *DECOMPOSED})
MAX_ELEMENTS = 20_000  # in a sample's tensor
MAX_SAMPLES = 120  # of one OpInfo and dtype

# These OpInfos reach no claimed operator that others don't, and are slow to sample.
UNRELATED = """*cholesky* lu lu_* *qr *svd* pca* *solve* *sparse* *stft fft.* histogram* jiterator*
    linalg.[!nv]* masked.* signal.* special.* *quantile *unpool* *_mm* unique* _segment*
    *linear_cross_entropy* *triton* polygamma* mvlgamma* *igamma*"""

# The exceptions to agreement, each of which docs/reference/aten.md explains.
UNINITIALIZED = "*empty*"
ANY_SIGN_OF_ZERO = "*max* *min* clamp* hard* *relu* threshold* *_backward elu lerp*"
NAN_OR_INFINITY = "*_mean.* *native*_norm* *rms_norm* *softmax_backward* *cross_entropy*"
FINITE_ONLY = "*attention* *transformer* conv* elu_backward hard*_backward smooth_l1_loss_backward"
MODERATE_ONLY = "*_backward prims.fma fmod.* remainder.*"
TRACED_AS_FLOAT32 = "_native_batch_norm_legit_functional"


class Case(NamedTuple):
    """A Case is a call of an overload, or a whole sample of an OpInfo."""

    name: str
    function: Callable
    args: tuple
    kwargs: dict
    is_dynamic: bool = False

    @property
    def tensors(self):
        return _tensors_in((self.args, self.kwargs))

    def __call__(self, *tensors):
        """Returns the tensors among the results, for other tensors in the arguments."""
        given = iter(tensors)
        args, kwargs = tree_map_only(torch.Tensor, lambda _: next(given), (self.args, self.kwargs))
        return _tensors_in(self.function(*args, **kwargs))

    def __str__(self):
        def brief(x):
            return f"{str(x.dtype)[6:]}{list(x.shape)}{'' if x.is_contiguous() else x.stride()}"

        args, kwargs = tree_map_only(torch.Tensor, brief, (self.args, self.kwargs))
        return f"{self.name}{args}{kwargs or ''}{' dynamic' * self.is_dynamic}".replace("'", "")


class Outcome(NamedTuple):
    """An Outcome is "passed" in our kernels, "fell back", "wrong", or "untraced" by PyTorch."""

    kind: str
    detail: str = ""


def _tensors_in(tree):
    return [one for one in tree_leaves(tree) if isinstance(one, torch.Tensor)]


def _matches(name, patterns):
    return any(fnmatch(name, pattern) for pattern in patterns.split())


def _overload(name):
    path = name if name.startswith("prims.") else f"aten.{name}"
    return operator.attrgetter(path if path.count(".") > 1 else f"{path}.default")(torch.ops)


@cache
def _claimed_as(function):
    """Returns the name of a claimed overload, or of the one that stands for an update in place."""
    base, dot, variant = re.sub(r"^aten\.|\.default$", "", str(function)).partition(".")
    names = [one + dot + variant for one in (base, base.removesuffix("_"), f"{base}_functional")]
    types = [str(one.type) for one in function._schema.arguments]
    for name in filter(CLAIMED.__contains__, names):
        if [str(one.type) for one in _overload(name)._schema.arguments] == types:
            return name
    return None


class Recorder(TorchDispatchMode):
    """A Recorder keeps the calls of claimed overloads, and of their forms that work in place."""

    def __init__(self):
        super().__init__()
        self.cases, self.others = [], 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = _claimed_as(function)
        given = args, kwargs or {}
        if function._schema.is_mutable:
            given = tree_map_only(torch.Tensor, torch.clone, given)
        results = function(*args, **(kwargs or {}))
        if name and _tensors_in(results) and all(map(_is_ordinary, _tensors_in((given, results)))):
            self.cases.append(Case(name, _overload(name), *given))
        else:
            self.others += 1
        return results


def _is_ordinary(x):
    is_plain = x.layout == torch.strided and x.is_cpu and not x.is_complex()
    return is_plain and not x._is_zerotensor() and x.numel() <= MAX_ELEMENTS


def recorded(case):
    """Returns the calls of a sample and of its gradient, and then itself if it is all claimed."""
    # Not every argument may require a gradient.
    for count in (len(case.tensors), 1, 0):
        tensors = [x.detach() for x in case.tensors]
        for x in tensors[:count]:
            x.requires_grad_(x.is_floating_point())
        forward, backward = Recorder(), Recorder()
        # AOTAutograd traces with Python's dispatcher, which spells some operators differently.
        with enable_python_dispatcher(), suppress(Exception):
            with forward:
                outputs = [y for y in case(*tensors) if y.requires_grad]
            gradients = [torch.randn_like(y) for y in outputs]
            with backward:
                torch.autograd.backward(outputs, gradients)
            break
    else:
        return []
    is_claimed = case.name and len(forward.cases) > 1 and not forward.others
    return [*forward.cases, *backward.cases, *[case] * bool(is_claimed)]


def opinfo_samples(patterns, dtype, cap):
    """Yields up to so many samples of each OpInfo."""
    # The import takes seconds, and freezes flags that `torch.export` sets later in this process.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db

    for info in op_db:
        name = ".".join(filter(None, [info.name, info.variant_test_name]))
        is_chosen = _matches(name, patterns) and not _matches(name, UNRELATED)
        if is_chosen and dtype in info.supported_dtypes("cpu"):
            # The reference samples add broadcasts, strides and dtypes, but take long to make.
            make = info.reference_inputs if dtype == torch.float32 else info.sample_inputs
            samples = islice(make("cpu", dtype), MAX_SAMPLES)
            cases = [Case(f"OpInfo:{name}", info.op, (x.input, *x.args), x.kwargs) for x in samples]
            yield from most_varied([x for x in cases if all(map(_is_ordinary, x.tensors))], cap)


def _encoder(x):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, dtype=x.dtype).eval()
    with torch.no_grad():
        return layer(x[None]), layer.self_attn(*[x[None]] * 3, need_weights=False)


def _with_a_number(name, number, x):
    return _overload(name)(x, number)


# These reach the overloads that no OpInfo does. Each takes a matrix of 6 by 8.
OTHER_SAMPLES = [
    *(
        partial(_with_a_number, name, number)
        for name in sorted(CLAIMED)
        if name.endswith("Scalar") or name in ("clamp_max", "clamp_min")
        for number in (3, -2, 0.7)
    ),
    lambda x: (x << x[0], x >> x[0]),
    lambda x: aten.div.Scalar_mode(x, -3, rounding_mode="trunc"),
    lambda x: aten.remainder.Scalar_Tensor(3, x),
    lambda x: aten.rsub.Tensor(x, x[0], alpha=2),
    lambda x: aten.fill.Tensor(x, torch.tensor(2.5)),
    lambda x: aten.lift_fresh_copy(x),
    lambda x: aten.count_nonzero.default(x, 1),
    lambda x: aten.unsafe_split_with_sizes(x, [2, 0, 4]),
    lambda x: aten.index_put(x, [None, x[0] > 0], x[0, 0], True),
    lambda x: aten.index_put(x, [x > 0], x[0, 0]),
    lambda x: x.scatter(1, x.int().argmax(1, True), 1).scatter_add(0, x.int().argmax(0, True), x),
    lambda x: aten._fused_rms_norm(x, [8], x[0], 1e-5),
    lambda x: aten._fused_rms_norm_backward(x, x, [8], x[:, :1].abs(), x[0], [True, True]),
    lambda x: torch.ops.prims.convert_element_type(x, torch.float64),
    lambda x: import_module("torch._inductor.inductor_prims").fma(x, x[0], x[:, :1]),
    _encoder,
]


def other_samples(dtype):
    for function in OTHER_SAMPLES:
        yield Case("", function, ((torch.randn(6, 8) * 3).to(dtype),), {})


def _traits(x):
    """Returns what is distinctive about an argument."""
    if isinstance(x, torch.Tensor):
        return [x.dtype, ("rank", min(x.ndim, 2)), ("size", min(x.numel(), 2)), x.is_contiguous()]
    if isinstance(x, list | tuple):
        return [("items", min(len(x), 3)), *chain.from_iterable(map(_traits, x))]
    if type(x) in (int, float):
        return [(type(x), x < 0, x == 0, x == 1)]
    return [str(x) if isinstance(x, bool | str | torch.dtype | None) else type(x)]


def most_varied(cases, cap):
    """Returns cases of distinct types, each with the most traits that the earlier ones lack."""
    left = []
    for case in {str(case): case for case in cases}.values():
        arguments = [*enumerate(case.args), *case.kwargs.items()]
        left.append((case, {(at, one) for at, x in arguments for one in _traits(x)}))
    # The first isn't tiny, so that it shows a wrong formula.
    left.sort(key=lambda pair: -min([64, *(x.numel() for x in pair[0].tensors[:1])]))
    chosen, seen = [], Counter()
    while left and len(chosen) < cap:
        worth = [sum(0.1 ** seen[one] for one in traits) for _, traits in left] if chosen else [1]
        case, traits = left.pop(worth.index(max(worth)))
        chosen.append(case)
        seen.update(traits)
    return chosen


def load_cases(overloads="*", infos="*", dtypes=("float32",), cap=6):
    """Returns the cases of the overloads and OpInfos that match some patterns.

    The first dtype has `cap` of each overload, and the others a third as many. So have dynamic
    shapes and whole samples, which are in the first dtype alone.
    """
    cases, fewer = [], max(cap // 3, 1)
    for name in dtypes:
        torch.manual_seed(0)
        dtype, is_first, found = getattr(torch, name), name == dtypes[0], defaultdict(list)
        count = cap if is_first else fewer
        with warnings.catch_warnings(action="ignore"):
            for sample in chain(opinfo_samples(infos, dtype, 2 * count), other_samples(dtype)):
                for case in recorded(sample):
                    types = [*(x.dtype for x in case.tensors), case.kwargs.get("dtype")]
                    if is_first or dtype in types:
                        found[case.name].append(case)
        for one in filter(partial(_matches, patterns=overloads), found):
            if one not in CLAIMED:
                cases += most_varied(found[one], fewer * is_first)
                continue
            cases += (chosen := most_varied(found[one], count))
            cases += [x._replace(is_dynamic=True) for x in chosen[: fewer * is_first] if x.tensors]
    return cases


class RefusedError(Exception):
    """A RefusedError means that our kernels refused their inputs."""


class _Region(Region):
    def _in_pytorch(self, *tensors):
        raise RefusedError(self.failure)


def traced(function, tensors, is_dynamic=False):
    """Returns the functional graph of ATen calls that AOTAutograd would."""

    def copied(*tensors):  # A view or a single copy would be left to PyTorch.
        return [y.clone().clone() for y in function(*tensors)]

    mode = "symbolic" if is_dynamic else "fake"
    with enable_python_dispatcher():
        module = make_fx(copied, decompositions(), tracing_mode=mode)(*tensors)
        if any(map(mutates, module.graph.nodes)):
            module = make_fx(torch.func.functionalize(module), tracing_mode=mode)(*tensors)
    module.graph.eliminate_dead_code()
    return module


def compiled(module):
    """Returns a function that runs a graph in our kernels, or else why a call can't run there."""
    partition = Partition(module)
    for node, why in partition.fallbacks.items():
        return f"{overload_name(node)}: {why}"
    regions = [_Region(part, lambda _: False) for part in partition.parts]
    assert regions, "nothing was compiled"
    return partition.module(region.run for region in regions).forward


def _is_pointwise(case):
    return torch.Tag.pointwise in getattr(case.function, "tags", ())


def with_extremes(case):
    """Returns a case's tensors with extreme values in many places, or a few if it sums them."""
    generator, is_pointwise = torch.Generator().manual_seed(0), _is_pointwise(case)
    is_gradient, is_moderate = "backward" in case.name, _matches(case.name, MODERATE_ONLY)

    def changed(x):
        if x.is_floating_point():
            limits, values = torch.finfo(x.dtype), [0.0, -0.0]
            values += [math.nan, math.inf, -math.inf] * (not _matches(case.name, FINITE_ONLY))
            values += [limits.tiny, 1, -1, 3, -3, 0.5, 6, 100, -100] * is_pointwise
            values += [limits.max, limits.min] * (is_pointwise and not is_moderate)
        elif x.dtype == torch.bool or is_gradient:  # PyTorch's gradients don't check indices.
            return x
        else:
            limits = torch.iinfo(x.dtype)
            values = [0, 1, max(limits.min, -1), *[limits.min, limits.max] * is_pointwise]
        picks = torch.randint(len(values), x.shape, generator=generator)
        share = 0.6 if is_pointwise else 2 / max(x.numel(), 4) ** 0.8
        is_changed = torch.rand(x.shape, generator=generator) < share
        return torch.where(is_changed, torch.tensor(values, dtype=x.dtype)[picks], x)

    return list(map(changed, case.tensors))


def difference(case, tensors, results):
    """Returns how results differ from eager's, or "". A float may instead be near float64's."""
    wanted = case(*map(torch.clone, tensors))
    for at, (got, eager) in enumerate(zip(results, wanted, strict=False)):
        got = got.to(eager.dtype) if _matches(case.name, TRACED_AS_FLOAT32) else got
        if (got.dtype, got.shape) != (eager.dtype, eager.shape):
            return f"result {at} is {got.dtype} {got.shape}, not {eager.dtype} {eager.shape}"
        if _matches(case.name, UNINITIALIZED):
            continue
        is_right = _is_near(case, got, eager) if got.is_floating_point() else got == eager
        if got.is_floating_point() and not is_right.all():
            with suppress(RuntimeError):
                exact = case(*[x.double() if x.is_floating_point() else x for x in tensors])
                is_right |= _is_near(case, got, exact[at].to(got.dtype))
        if not is_right.all():
            place = tuple((~is_right).nonzero()[0].tolist())
            text = f"result {at} has {got[place].item()} at {place}, not {eager[place].item()}"
            if _is_pointwise(case):
                text += f", for {[x.broadcast_to(got.shape)[place].item() for x in tensors]}"
            return text
    return ""


def _is_near(case, got, wanted):
    relative = torch.finfo(got.dtype).eps * (2 if got.element_size() == 2 else 16)
    got, wanted = got.double(), wanted.double()
    if _is_pointwise(case):
        is_near = torch.isclose(got, wanted, relative, min(relative, 2e-6), equal_nan=True)
        if _matches(case.name, ANY_SIGN_OF_ZERO):
            return is_near
        return is_near & ((got != 0) | (wanted != 0) | (got.signbit() == wanted.signbit()))
    # The error of a sum is relative to its terms, for which the largest result stands in.
    scale = wanted.nan_to_num(0, 0, 0).abs().max().clamp(min=1).item() if wanted.numel() else 1
    scale *= 4 if "attention" in case.name else 1  # exp() magnifies the scores' rounding.
    is_near = torch.isclose(got, wanted, relative, relative * scale, equal_nan=True)
    return is_near | (~got.isfinite() & ~wanted.isfinite() & _matches(case.name, NAN_OR_INFINITY))


def run_case(case):
    """Returns a case's outcome. Any crash of ours counts as wrong."""
    tensors = [x.detach() for x in case.tensors]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # Where a result isn't supported, as the indices of a pool aren't, the first is tried alone.
        for function in (case, lambda *tensors: case(*tensors)[:1]):
            try:
                module = traced(function, tensors, case.is_dynamic)
                if case.name not in CLAIMED:  # PyTorch's own trace may already differ from eager.
                    wrong = difference(case, tensors, module(*map(torch.clone, tensors)))
                    assert not wrong, wrong
            except Exception as error:
                return Outcome("untraced", repr(error)[:200])
            try:
                if not isinstance(run := compiled(module), str):
                    wrong = difference(case, tensors, run(*tensors)) or _on_extremes(case, run)
                    return Outcome("wrong", wrong) if wrong else Outcome("passed")
            except Exception:
                return Outcome("wrong", traceback.format_exc(limit=-3))
            if "its result" not in run:
                break
    return Outcome("fell back", run)


def _on_extremes(case, run):
    if case.name not in CLAIMED:  # Eager may use a kernel of its own for the whole of a sample.
        return ""
    tensors = with_extremes(case)
    try:
        first, *_ = case(*map(torch.clone, tensors))
    except (RuntimeError, IndexError) as error:
        with suppress(RefusedError):
            run(*tensors)
            return f"with extremes, eager raises {error}"
        return ""
    is_integer = not first.is_floating_point() and first.dtype != torch.bool
    if is_integer and not _matches(case.name, "arg* count*"):  # C leaves open what NaN becomes.
        tensors = [x.nan_to_num(0, 0, 0) if x.is_floating_point() else x for x in tensors]
    wrong = difference(case, tensors, run(*tensors))
    return wrong and f"with extremes, {wrong}"


_cases = []  # which forked workers inherit, since not all can be pickled


def _run_at(at):
    return run_case(_cases[at])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overloads", nargs="*", default=["*"], help="as add.Tensor or 'OpInfo:*'")
    parser.add_argument("--infos", nargs="+", default=["*"], help="the OpInfos to sample")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16", "int64", "bool"])
    parser.add_argument("--cap", type=int, default=6, help="an overload's cases in the first dtype")
    parser.add_argument("--jobs", type=int, default=2, help="worker processes")
    parser.add_argument("-v", action="store_true", help="print each case's outcome")
    args = parser.parse_args()
    torch.set_num_threads(1)
    overloads = " ".join(args.overloads)
    _cases.extend(load_cases(overloads, " ".join(args.infos), args.dtypes, args.cap))
    counts, reasons, passed = Counter(), Counter(), set()
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("fork")) as pool:
        outcomes = pool.map(_run_at, range(len(_cases)), chunksize=8)
        for case, (kind, detail) in zip(_cases, outcomes, strict=True):
            counts[kind] += 1
            reasons[detail] += kind == "fell back"
            passed.update([case.name] * (kind == "passed"))
            if args.v or kind in ("wrong", "untraced"):
                print(f"{case}: {kind} {detail}", flush=True)
    for reason, count in (+reasons).most_common():
        print(f"{count:5} fell back at {reason}")
    wanted = {name for name in CLAIMED if _matches(name, overloads)}
    if missed := sorted(wanted - passed):
        print(f"No sample passed for {len(missed)} overloads: {', '.join(missed)}")
    print(
        f"{counts['passed']} cases of {len(wanted & passed)} overloads agree in our kernels, "
        f"{counts['fell back']} fell back, and {counts['wrong']} were wrong. "
        f"PyTorch traced {counts['untraced']} more wrongly or not at all"
    )
    return bool(counts["wrong"] or not counts["passed"])


if __name__ == "__main__":
    sys.exit(main())
