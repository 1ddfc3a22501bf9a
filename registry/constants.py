"""A constant is an input that never changes, such as a layer's weights, and so is packed once."""

from collections.abc import Callable, Collection

from tensorc import ArgumentError, Device
from tensorc.runtime import Constant, ConstantKernel

from .operator import Operator
from .selection import choose_for_call


def constant(array: object, device: Device | None = None) -> Constant:
    """Returns a copy of an array that can't change, which any operator takes as an input.

    Whatever a kernel computes from constants alone, such as a packed layout, is computed by the
    first call and kept with the constant, for every shape of the other inputs.

    Args:
        array: A NumPy array, a PyTorch or DLPack tensor, or a `DeviceArray`. Later changes to it
            don't reach the constant. A constant is returned as it is.
        device: Where to keep the constant. By default it is where the array is.
    """
    if isinstance(array, Constant) and device in (None, array.device):
        return array
    return Constant(array, device)


def with_constants(
    op: Operator,
    positions: Collection[int],
    /,
    *inputs: object,
    out: object = None,
    **attrs: object,
) -> Callable[..., None]:
    """Returns a kernel for a call's shapes, in which some inputs keep their present values.

    Whatever depends on those inputs alone, such as packing, is computed now.

    Args:
        op: The operator.
        positions: The positions of the constant inputs, which are copied.
        *inputs: The call's inputs.
        out: The call's output array, or a list of them.
        **attrs: The call's attrs.

    Returns:
        A function of the template's other arguments, in order. For example,
            `with_constants(ops.gemm, [1], a, b)` is called with `(a, c)`.
    """
    call = op._read_call(inputs, out, attrs)
    plain, _ = op._dispatch(call)
    tensors = [at for at, param in enumerate(plain.inputs) if param.shape is not None]
    if not isinstance(positions, Collection) or not set(positions) <= set(tensors):
        raise ArgumentError(
            f"{op.name}: constants must be among the inputs {tensors}, not {positions!r}"
        )
    values = [constant(x) if at in positions else x for at, x in enumerate(call.inputs)]
    variant, sizes = op._dispatch(call._replace(inputs=values))
    kernel = variant.compiled(choose_for_call(variant, sizes).candidate, sizes).kernel()

    if isinstance(kernel, ConstantKernel):
        outputs = call.outputs or [None] * len(variant.outputs)
        kernel.arguments(variant.in_order(values, outputs))  # which packs

    params = variant.signature.params
    slots = [slot for slot, param in enumerate(params) if not param.is_output]
    constants = {slots[at]: values[at] for at in sorted(positions)}
    names = [param.name for slot, param in enumerate(params) if slot not in constants]

    def run(*args: object) -> None:
        if len(args) != len(names):
            raise ArgumentError(
                f"{op.name}: expected {len(names)} arguments ({', '.join(names)}), got {len(args)}"
            )
        all_args = list(args)
        for slot, value in constants.items():
            all_args.insert(slot, value)
        kernel(*all_args)

    return run
