"""Which cards a sweep takes, on hosts that are made up."""

import shutil
import subprocess

import pytest

from orchestrator_backends.nvidia import devices
from orchestrator_backends.nvidia.nvml import Gpu
from orchestrator_backends.vendor import Devices

SXM, PCIE = "NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe"
A, B, C = (f"GPU-{digit * 8}-0000-0000-0000-000000000000" for digit in "abc")
# It puts the second slot first.
LIBCUDA = """
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { return *count = 2, 0; }
int cuDeviceGet(int *device, int index) { return *device = index, 0; }
int cuDeviceGetUuid(char *uuid, int device) { return memset(uuid, device ? 0xaa : 0xbb, 4), 0; }
"""


@pytest.fixture
def host(monkeypatch):
    def find(names, visible=None, partitioned=()):
        uuids = (A, B, C)
        cards = [Gpu(i, name, uuids[i], i in partitioned) for i, name in enumerate(names)]

        class Nvml:
            def gpus(self):
                return cards

            def instances(self, card):
                sizes = enumerate(("1g.10gb", "1g.10gb", "3g.40gb"))
                name, index = card.name, card.index
                return [Gpu(index, f"{name} MIG {s}", f"MIG-{index}{i}", True) for i, s in sizes]

        monkeypatch.setattr(devices, "Nvml", Nvml)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return devices.find_gpus()

    return find


@pytest.mark.parametrize(
    ("name", "target", "model"),
    [
        (SXM, "h100", "h100_80gb_hbm3"),
        (PCIE, "h100", "h100_pcie"),
        ("NVIDIA A100-SXM4-40GB", "a100", "a100_sxm4_40gb"),
        ("NVIDIA GeForce RTX 4090", "rtx_4090", "geforce_rtx_4090"),
    ],
)
def test_models_keep_their_chips_target_and_are_told_apart(host, name, target, model):
    assert host([name]) == Devices([A], target, model=model)


@pytest.mark.parametrize(
    ("visible", "ids"),
    [("2,0", [C, A]), ("0,-1,1", [A]), ("0,7,1", [A]), ("GPU-bb,1", [B]), ("", []), ("-1,0", [])],
)
def test_the_visibility_variable_is_read_as_cuda_reads_it(host, visible, ids):
    found = host([SXM] * 3, visible)
    assert found.ids == ids and bool(found.absent_because) == (not ids)


def test_a_partitioned_card_is_its_instances_of_one_size_and_never_joins_whole_ones(host):
    in_a_pod = host([SXM], partitioned=[0])
    assert in_a_pod == Devices(["MIG-00", "MIG-01"], "h100_mig", model="h100_80gb_hbm3_mig_1g_10gb")
    assert devices.ray_aliases(in_a_pod) == {"0": "MIG-00"}
    mixed = host([SXM] * 2, partitioned=[0])
    assert (mixed.ids, mixed.target, devices.ray_aliases(mixed)) == (
        [B],
        "h100",
        {"0": None, "1": B},
    )
    assert host([SXM], "MIG-02,MIG-00", partitioned=[0]).ids == ["MIG-02"]
    older = host([SXM], f"MIG-{A}/1/0", partitioned=[0])
    assert (older.ids, older.target) == ([f"MIG-{A}/1/0"], "h100_mig")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcc"), reason="the stand-in for CUDA needs gcc")
def test_mixed_cards_are_numbered_as_cuda_numbers_them(host, tmp_path, monkeypatch):
    build = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=LIBCUDA, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    cards = ["NVIDIA T400", SXM]
    assert [host(cards, visible).target for visible in ("0", "1")] == ["h100", "t400"]
    found = host(cards)
    assert (found.ids, devices.ray_aliases(found)) == ([B], {"0": B, "1": None})
