"""Each of the IR's GPU instructions is a call of a small CUDA function from the headers here."""

from collections.abc import Iterator

from tensorc import dtypes, ir

from .expressions import ValueRenderer
from .inline_ptx import define_wgmma

_QUEUES = {
    ir.AsyncKind.COPY: "tc_cp_async",
    ir.AsyncKind.WGMMA: "tc_wgmma",
    ir.AsyncKind.TENSOR_STORE: "tc_tma_store",
}
_CONSUMERS_BARRIER = 1  # `__syncthreads` has number 0

_Word = ir.Expr | ir.Index | int | str
_Call = tuple[_Word, ...]  # a name, and then the arguments


def render_instruction(
    renderer: ValueRenderer, instruction: ir.Instruction, predicate: ir.Expr = ir.TRUE
) -> None:
    """Writes an instruction's calls. Only an `MbarrierArrive` can take a predicate."""

    def text(argument: _Word) -> str:
        if isinstance(argument, ir.Index):
            return f"(int)({renderer.index(argument)})"
        return renderer.value(argument) if isinstance(argument, ir.Expr) else str(argument)

    for name, *arguments in _calls(renderer, instruction):
        if predicate is not ir.TRUE:
            name, arguments = f"{name}_if", [predicate, *arguments]
        renderer.line(f"{name}({', '.join(map(text, arguments))});")


def _calls(renderer: ValueRenderer, instruction: ir.Instruction) -> Iterator[_Call]:
    match instruction:
        case ir.Copy(to, source, count):
            yield f"tc_cp_async<{count * dtypes.itemsize(to.dtype)}>", to, source
        case ir.TensorLoad(to, _, _, at, receivers, ir.Address() as mbarrier):
            tensor_map = f"&{renderer.tensor_map(instruction)}"
            if receivers > 1:
                yield "tc_tma_multicast", to, tensor_map, mbarrier, 2**receivers - 1, *at[::-1]
            else:
                yield "tc_tma_load", to, tensor_map, mbarrier, *at[::-1]
        case ir.TensorStore(_, source, _, at):
            yield "tc_tma_store", source, f"&{renderer.tensor_map(instruction)}", *at[::-1]
        case ir.LoadMatrix(to, row, is_transposed):
            yield "tc_ldmatrix_x4_trans" if is_transposed else "tc_ldmatrix_x4", to, row
        case ir.Regroup(to, source):
            yield "tc_regroup", to, source
        case ir.Mma(accumulator, a, b):
            # An instruction gives 8 of the 16 columns, from half of each lane's values of B.
            for half in (0, 1):
                b_half = _advanced(b, half * 8 // dtypes.itemsize(b.dtype))
                yield f"tc_mma_{a.dtype}", _advanced(accumulator, half * 4), a, b_half
        case ir.WarpgroupMma(accumulator, a, b):
            name, definition = define_wgmma(instruction, renderer.dialect.helper)
            renderer.helpers.definitions[name] = definition
            yield name, accumulator, a.corner, a.panel_bytes, b.corner, b.panel_bytes
        case ir.Commit(kind):
            yield (f"{_QUEUES[kind]}_commit",)
        case ir.Wait(kind, pending):
            yield (f"{_QUEUES[kind]}_wait<{pending}>",)
        case ir.WarpgroupFence():
            yield ("tc_wgmma_begin",)
        case ir.WarpgroupDrain(accumulator, count):
            yield f"tc_wgmma_settle<{count}>", accumulator
        case ir.ProxyFence():
            yield ("tc_fence_proxy_async",)
        case ir.MbarrierInit(mbarrier, arrivals):
            yield "tc_mbarrier_init", mbarrier, arrivals
        case ir.MbarrierInitFence():
            yield ("tc_mbarrier_init_fence",)
        case ir.MbarrierArrive(mbarrier, None):
            yield "tc_mbarrier_arrive", mbarrier
        case ir.MbarrierArrive(mbarrier, ir.Index() as block):
            yield "tc_mbarrier_arrive_at", mbarrier, block
        case ir.MbarrierExpect(mbarrier, nbytes):
            yield "tc_mbarrier_arrive_expect", mbarrier, nbytes
        case ir.MbarrierWait(mbarrier, parity):
            yield "tc_mbarrier_wait", mbarrier, parity
        case ir.NamedBarrier(count):
            yield "tc_named_barrier", _CONSUMERS_BARRIER, count
        case ir.ClusterBarrier():
            yield ("tc_cluster_barrier",)
        case ir.SetMaxRegisters(count, is_increase):
            yield (f"tc_{'increase' if is_increase else 'decrease'}_registers<{count}>",)
        case _:
            raise AssertionError(f"no code for {instruction}")


def _advanced(address: ir.Address, elements: int) -> ir.Address:
    return ir.Address(address.buffer, (address.indices[0] + elements,))
