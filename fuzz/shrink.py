"""Shrinking reduces a failing case by small edits, for as long as it fails in the same way.

An edit needn't be valid: one that breaks the program makes it fail in another way, and is dropped.
"""

import ast
import re
import textwrap
from dataclasses import replace

from tensorc import dtypes


def shrink(case, kinds_of_edit, still_fails):
    """Returns the smallest case that still fails. Each kind of edit yields smaller cases."""
    while True:
        before = case
        for edits in kinds_of_edit:
            at, candidates = 0, [new for new in edits(case) if new != case]
            while at < len(candidates):
                if still_fails(candidates[at]):
                    case = candidates[at]
                    candidates = [new for new in edits(case) if new != case]
                else:
                    at += 1
        if case == before:
            return case


def schedule_edits(case):
    lines = textwrap.dedent(case.schedule).strip().splitlines()
    yield replace(case, schedule="")
    for at in reversed(range(len(lines))):
        kept, gone = lines[:at], _assigned(lines[at])
        for line in lines[at + 1 :]:
            if gone.isdisjoint(re.findall(r"\w+", line)):
                kept.append(line)
            else:
                gone |= _assigned(line)
        yield replace(case, schedule="\n".join(kept))


def _assigned(line):
    return set(re.findall(r"\w+", line.rpartition(" = ")[0]))


def call_edits(case):
    for call in case.calls:
        yield replace(case, calls=(call,))
    yield replace(case, broadcast=False)
    if len(case.calls) == 1:
        yield replace(case, is_symbolic=False, fixed=())
        (sizes,) = case.calls
        for at, size in enumerate(sizes):
            for smaller in sorted({1, 2, size // 2, size - 1}):
                if 0 < smaller < size:
                    yield replace(case, calls=((*sizes[:at], smaller, *sizes[at + 1 :]),))


def _statement_edits(case):
    """Makes an earlier tensor the output, or a computed one an input. Drops what is then unused."""
    statements = ast.parse(textwrap.dedent(case.compute)).body
    *definitions, outputs = map(ast.unparse, statements)
    yield _with_compute(case, [*definitions, outputs])
    types = [dtype for dtype in dtypes.ALL if repr(dtype) in case.compute]
    for at, line in enumerate(definitions):
        if not (found := re.fullmatch(r"(.*) = te\.compute\((.*), body, .*", line)):
            continue
        names, shape = found.groups()
        for name in names.split(", "):
            if len(outputs) > len(f"outputs = [{name}]") or at < len(definitions) - 1:
                yield _with_compute(case, [*definitions[: at + 1], f"outputs = [{name}]"])
        name = "X" + names[1:]
        for dtype in types if name[1:].isdigit() and names not in outputs else ():
            lines = [*definitions, outputs]
            lines[at - 1 : at + 1] = [f"{name} = te.placeholder({shape}, {dtype!r}, {name!r})"]
            lines = [re.sub(rf"\b{names}\b", name, line) for line in lines]
            schedule = re.sub(rf"\b{names}\b", name, case.schedule)
            yield _with_compute(replace(case, schedule=schedule), lines)


def _with_compute(case, statements):
    *definitions, outputs = statements
    kept, needed = [outputs], set(re.findall(r"\w+", outputs + "\n" + case.schedule))
    for text in reversed(definitions):
        defined = {"body"} if text.startswith("def ") else _assigned(text)
        if defined & needed:
            kept.insert(0, text)
            needed = (needed | set(re.findall(r"\w+", text))) - defined
    return replace(case, compute="\n".join(kept))


def _expression_edits(case):
    lines = textwrap.dedent(case.compute).splitlines()
    for at, line in reversed(list(enumerate(lines))):
        before, word, value = line.partition("return ")
        for simpler in simpler_texts(value) if word else ():
            source = "\n".join([*lines[:at], before + word + simpler, *lines[at + 1 :]])
            yield _with_compute(case, map(ast.unparse, ast.parse(source).body))


CASE_EDITS = (schedule_edits, call_edits, _statement_edits, _expression_edits)


def simpler_texts(expression):
    """Yields the expression with one node replaced by its operand, or with a keyword dropped."""
    for node in ast.walk(ast.parse(expression)):
        for part in _simpler(node):
            edited = f"{expression[: node.col_offset]}({part}){expression[node.end_col_offset :]}"
            yield ast.unparse(ast.parse(edited))


def _simpler(node):
    match node:
        case ast.BinOp(left, _, right):
            parts = [left, right]
        case ast.UnaryOp(_, operand) | ast.Call(ast.Attribute(operand, "astype")):
            parts = [operand]
        case ast.Call(function, args, options):
            fewer = [[other for other in options if other is not one] for one in options[1:]]
            plain = [arg for arg in args if not isinstance(arg, ast.Starred)]
            parts = [*plain, *[ast.Call(function, args, rest) for rest in fewer]]
        case _:
            parts = []
    return map(ast.unparse, parts)
