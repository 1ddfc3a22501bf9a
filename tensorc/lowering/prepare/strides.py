"""A lowered function can take views in place of dense tensors, as its indices are still logical."""

from collections.abc import Collection
from dataclasses import replace

from tensorc import ir
from tensorc.lowering.loop_program import LoopProgram


def may_be_strided(program: LoopProgram, positions: Collection[int]) -> tuple[int, ...]:
    """Returns those of these parameters that work with any strides, and at about the same speed."""
    # Whatever takes an address, such as TMA or a host function, counts on a dense tensor behind it.
    dense = {address.buffer for address in ir.find(program.body, ir.Address)}
    if not program.target.gpu:
        for loop in ir.find(program.body, ir.For):
            if not ir.contains(loop.body, ir.For):
                dense |= _read_across_rows(loop)
    return tuple(at for at in positions if program.function.params[at] not in dense)


def _read_across_rows(loop: ir.For) -> set[ir.Buffer]:
    """Returns the buffers that a fused loop runs through. Only dense offsets undo its division."""
    accesses: list[ir.Load | ir.Store] = [*ir.find(loop, ir.Load), *ir.find(loop, ir.Store)]
    return {
        one.buffer
        for one in accesses
        if any(loop.var in index.vars for index in one.indices[:-1])
        and loop.var in one.indices[-1].vars
    }


def stride_parameters(program: LoopProgram, positions: Collection[int]) -> LoopProgram:
    """Gives these parameters symbolic strides, which follow the function's other sizes."""
    function = program.function
    params, sizes, strided = list(function.params), list(function.sizes), {}
    for at in positions:
        buffer = params[at]
        assert isinstance(buffer, ir.Buffer)
        strides = [ir.Var.new(f"{buffer.name}_stride{n}") for n in range(len(buffer.shape) - 1)]
        params[at] = strided[buffer] = replace(buffer, layout=ir.Strided(tuple(strides)))
        sizes += strides
    body = ir.replace_buffers(function.body, strided)
    function = replace(function, params=tuple(params), sizes=tuple(sizes), body=body)
    return replace(program, function=function)
