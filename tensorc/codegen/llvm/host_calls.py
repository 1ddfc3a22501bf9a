"""Emits a call of a host function, in the form that `runtime.host_calls` reads."""

import json

from ... import ir
from ...runtime.artifact import HOST_CALL, HOST_CALL_FAILED
from . import memory
from .builder import Value, i32, i64
from .values import STATUS, ValueEmitter


def call_host(values: ValueEmitter, call: ir.HostCall) -> None:
    code, words = values.code, list[Value]()
    description: list[object] = [call.name]
    for arg in call.args:
        if isinstance(arg, ir.Whole):
            words.append(memory.address(values, arg.start.buffer, arg.start.indices[0]))
            words += map(values.index, arg.shape)
            description.append(["tensor", arg.start.dtype, len(arg.shape)])
        elif isinstance(arg, ir.Index):
            words.append(values.index(arg))
            description.append(["size"])
        else:
            description.append(["constant", json.loads(arg)])
    packed = code.alloca("i64", len(words))
    for at, word in enumerate(words):
        code.line(f"store {word}, {code.offset(packed, 'i64', i64(at))}")

    def make_call() -> None:
        text = code.module.text(json.dumps(description))
        failed = code.binary("icmp ne", code.call(HOST_CALL, [text, packed], i32(0)), i32(0))
        values.only_if(failed, lambda: values.fail(i32(HOST_CALL_FAILED)))

    # After a failure, its arguments may hold anything.
    status = code.emit(f"load i32, {values.names[STATUS]}", "i32")
    values.only_if(code.binary("icmp eq", status, i32(0)), make_call)
