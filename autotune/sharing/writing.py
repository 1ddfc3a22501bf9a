"""Writes records as lines, and lines to a file that appears whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TextIO

from registry.operator import Operator
from registry.params import plain
from registry.space import Config, ConfigSpace
from registry.store import Record, StoreError, Workload, new_id
from tensorc import Target

from .autotvm_log import encode
from .autotvm_records import to_entry

# A knob's kind can be read without the device.
_STAND_INS = {"cuda": "cuda -arch=sm_90"}


def autotvm_lines(records: Iterable[Record], operators: Sequence[Operator]) -> Iterator[str]:
    @lru_cache(maxsize=64)  # records come workload by workload
    def space(workload: Workload, template: str) -> ConfigSpace | None:
        return _space(workload, template, operators)

    for record in records:
        yield encode(to_entry(record, space(record.workload, record.trial.template)))


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """A file that takes the place of `path` once the block has ended well."""
    real = Path(os.path.realpath(path))
    partial = real.with_name(f".{new_id()}.partial")
    try:
        with partial.open("x", encoding="utf-8", newline="\n") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if real.exists():
            shutil.copymode(real, partial)
        partial.replace(real)
    except OSError as error:
        raise StoreError(f"can't write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def _space(workload: Workload, name: str, operators: Sequence[Operator]) -> ConfigSpace | None:
    for operator in operators:
        if (operator.namespace, operator.name) != (workload.namespace, workload.op):
            continue
        for template in operator.templates:
            if template.name == name and template.is_for(workload.target):
                with suppress(Exception):  # an edited template may refuse old sizes in any way
                    target = Target(_STAND_INS.get(workload.target, workload.target))
                    params = {axis: plain(axis, value) for axis, value in workload.params.items()}
                    config = Config(sizes=workload.sizes, collecting=True)
                    return template.run(params, target, config).config.space
    return None
