"""A ConstantKernel packs each constant once, and gives the packed copies to its main kernel."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral

from tensorc import dtypes
from tensorc.errors import ArgumentError

from .abi import Artifact, Packing
from .arguments import wrong_count
from .arrays import Array
from .constant import Constant, allocate
from .devices import describe_array
from .gpu.array import DeviceArray
from .kernel import Kernel, TimingPlan, Timings
from .sizes import Shape, bind_sizes, evaluate_dim


class ConstantKernel(Kernel):
    """A ConstantKernel takes its template's own arguments, some of which are `Constant`s.

    A plain array may stand in a constant's place, and is then packed again on each call.

    Attributes:
        main: The kernel that does the rest of the work. It takes what `arguments` returns.
    """

    def __init__(self, artifact: Artifact, main: Kernel, packers: Sequence[Kernel]) -> None:
        super().__init__(artifact, main.get_source)
        self.default_source, self.main = main.default_source, main
        self._signature = artifact.call_signature
        self._packers = list(zip(artifact.packings, packers, strict=True))

    def __call__(self, *args: object, **options: object) -> None:
        self.main(*self.arguments(args), **options)

    def time_evaluator(self, *args: object, **options: object) -> Callable[..., Timings]:
        timer = self.main.time_evaluator(*args, **options)  # type: ignore[arg-type]
        return lambda *arrays, **more: timer(*self.arguments(arrays), **more)

    def arguments(self, args: Sequence[object]) -> list[object]:
        """Returns the main kernel's arguments: these with no `Constant`, and the packed copies."""
        try:
            if len(args) != len(self._signature.params):
                raise wrong_count(self._signature, len(args))
            packed = [self._packed(packing, packer, args) for packing, packer in self._packers]
        except ArgumentError as error:
            raise ArgumentError(f"{self.entry_name}: {error}") from error.__cause__
        return [*map(_unwrapped, args, self._signature.params), *packed]

    def _packed(self, packing: Packing, packer: Kernel, args: Sequence[object]) -> object:
        sources = [args[at] for at in packing.inputs]
        sizes = bind_sizes(self._signature, list(map(_shape, args))) if packing.sizes else {}
        scalars = [sizes[name] for name in packing.sizes]
        pack = partial(_pack, packer, sources, scalars)
        if not all(isinstance(source, Constant) for source in sources):
            return pack()
        first, *others = sources
        return first.packed((packing.key, *scalars, *others), pack)

    def _time(self, plan: TimingPlan, device: object, /, *args: object) -> Timings:
        return self.main._time(plan, device, *self.arguments(args))


def _unwrapped(arg: object, param) -> object:
    return arg.values() if isinstance(arg, Constant) and not param.is_output else arg


def _pack(packer: Kernel, sources: Sequence[object], scalars: Sequence[int]) -> Array | DeviceArray:
    signature = packer.artifact.signature
    inputs = [*map(_unwrapped, sources, signature.params), *scalars]
    for param, source in zip(signature.params, sources, strict=False):
        if describe_array(source) is None:
            raise ArgumentError(f"{param.name}: expected an array, got {type(source).__name__}")
    sizes = bind_sizes(signature, [*map(_shape, inputs), None])
    output = signature.params[-1]
    shape = tuple(max(evaluate_dim(dim, sizes), 0) for dim in output.shape or ())
    packed = allocate(shape, dtypes.to_numpy(output.dtype), describe_array(sources[0])[0])
    packer(*inputs, packed)
    return packed


def _shape(arg: object) -> Shape:
    if isinstance(arg, Integral):
        return int(arg)
    described = describe_array(arg)
    return described[2] if described else None
