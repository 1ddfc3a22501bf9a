"""The records in tuning_logs still fit the templates, whichever machine runs this."""

import pytest

import ops
from registry.nearest import Source
from registry.selection import choose
from registry.store import shipped_records
from tensorc import Target

# A target with the same registers and caches as each device that has records.
STAND_INS = {
    "x86_64-znver2-5fd1c8e5": "llvm -mtriple=x86_64-linux-gnu -mcpu=znver2",
    "cuda-NVIDIA-H100-80GB-HBM3-sm_90": "cuda -arch=sm_90",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step", [5, pytest.param(1, marks=pytest.mark.slow)])
def test_every_record_is_chosen_for_its_own_shape(step, monkeypatch):
    monkeypatch.delenv("AUTOTUNE_SHIPPED_RECORDS")
    records = shipped_records()
    workloads = records.workloads()
    assert workloads
    one_of_each = {workload.op: workload for workload in workloads}.values()
    for workload in dict.fromkeys([*workloads[::step], *one_of_each]):  # each is lowered
        monkeypatch.setattr(Target, "device_name", workload.device)
        values, target = {**workload.params, **workload.sizes}, Target(STAND_INS[workload.device])
        variant, sizes = getattr(ops, workload.op).resolve_sizes(values, target)
        choice = choose(variant, sizes, workload.threads, [Source("shipped", records)])
        assert (choice.record.workload, choice.fixed) == (workload, sizes)
