"""Reads a file of records, each line in whichever format it has."""

import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from registry.store import Record, RecordError

from . import autotvm_log
from .autotvm_records import to_record

_LONGEST_NAME, _LONGEST_DEVICE = 300, 2000  # bytes; PostgreSQL limits the size of an index entry


def read_records(path: Path, on_bad_line: Callable[[int, str], None]) -> Iterator[Record]:
    """`on_bad_line` gets the number of each line that is left out, and the reason."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        for number, text in enumerate(io.TextIOWrapper(file, encoding, "replace"), start=1):
            line = text.lstrip("\ufeff").strip()  # joined files have a byte-order mark each
            if line and not line.startswith("#"):
                try:
                    yield _record(line)
                except (RecordError, RecursionError) as error:
                    on_bad_line(number, str(error))


def _record(line: str) -> Record:
    if "\ufffd" in line:
        raise RecordError("it has bytes that aren't text; save the file as UTF-8")
    data = autotvm_log.parse(line)
    if "format" in data:
        record = Record.from_dict(data)
    elif "version" in data or "v" in data:
        record = to_record(autotvm_log.from_dict(data))
    else:
        raise RecordError("neither our record nor AutoTVM's: it has no format or version")
    _check_storable(record)
    return record


def _check_storable(record: Record) -> None:
    """What a database refuses would take the rest of its batch with it."""
    workload, trial = record.workload, record.trial
    if not 0 <= workload.threads < 2**31:
        raise RecordError(f"threads can't be {workload.threads}")
    for name, size in workload.sizes.items():
        if not 0 <= size < 2**63:  # calls compare their own sizes with every stored shape's
            raise RecordError(f"the size {name} must be from 0 to 2^63 - 1")
    for part, names in (
        (workload, ("namespace", "op", "target", "device")),
        (trial, ("template", "compute_hash", "status", "code_hash", "final_round", "uid", "run")),
    ):
        for name in names:
            text = getattr(part, name) or ""
            longest = _LONGEST_DEVICE if name == "device" else _LONGEST_NAME
            if not text.isprintable() or len(text.encode()) > longest:
                raise RecordError(f"{name} must be printable and at most {longest} bytes long")
