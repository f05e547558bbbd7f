import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import pytest

import ctxnet

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_same_answers_on_one_two_and_four_devices():
    finished = subprocess.run(
        [sys.executable, "-m", "tests.devices.virtual"], cwd=ROOT, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr[-3000:]


@dataclass(frozen=True)
class Gpu:
    id: int
    process_index: int
    slice_index: int
    platform = "gpu"
    device_kind = "a stand-in"


def test_a_mesh_spans_slices_with_each_hosts_devices_together(monkeypatch):
    devices = [Gpu(number, number % 2, number % 2) for number in range(8)]
    with pytest.raises(ValueError, match="multi-slice"):
        jax.make_mesh((8,), ("samples",), devices=devices)
    monkeypatch.setattr(jax, "devices", lambda: devices)
    monkeypatch.setattr(jax, "device_count", lambda: 8)
    mesh = ctxnet.make_mesh(samples=4, jobs=2)
    assert [[device.slice_index for device in row] for row in mesh.devices] == [[0] * 4, [1] * 4]


def exit_codes(folder, hosts, fatal=0):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "tests.devices.host", str(port), str(hosts)]
    processes = [
        subprocess.Popen([*command, str(rank), folder, str(fatal * rank)], cwd=ROOT) for rank in range(hosts)
    ]
    try:
        return [process.wait(120) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_two_hosts_end_with_an_error_when_one_dies_and_resume_to_one_hosts_answer(tmp_path):
    assert exit_codes(tmp_path / "one", 1) == [0]
    assert all(exit_codes(tmp_path / "two", 2, fatal=3))
    assert exit_codes(tmp_path / "two", 2) == [0, 0]
    alone, together = (np.load(tmp_path / name / "result0.npz") for name in ("one", "two"))
    assert together["epochs"].tolist() == [3, 4, 5]
    for name in ("losses", "responsibilities"):
        np.testing.assert_allclose(together[name], alone[name], atol=1e-3)
