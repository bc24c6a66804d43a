import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from training.gradients import BATCHES, MODELS, compute
from training.tiny import arguments, same_weights, train

import tightbox
from tightbox.training.distributed import _on_loopback

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")

TESTS = Path(__file__).parents[1]
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
EPOCHS = 6


@pytest.fixture(scope="module")
def shared_gradients(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gradients")
    commands = [[sys.executable, "-m", "training.gradients", folder, str(rank)] for rank in range(2)]
    processes = [subprocess.Popen(words, cwd=TESTS, env=ENVIRONMENT) for words in commands]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("kind", BATCHES)
@pytest.mark.parametrize("name", MODELS)
def test_two_processes_give_the_gradients_of_one(shared_gradients, name, kind):
    first, second = (results[name, kind] for results in shared_gradients)
    assert_close(first, second, rtol=0, atol=0)
    losses, gradients, statistics = compute(name, kind)
    assert_close(first[0], losses, rtol=1e-4, atol=1e-6)
    assert_close(first[2], statistics, rtol=1e-4, atol=1e-6)
    assert first[1].keys() == gradients.keys()
    ours, theirs = (torch.cat([side[key].flatten() for key in gradients]) for side in (first[1], gradients))
    # Statistics summed in another order move a few activations across a ReLU's corner.
    assert (ours - theirs).norm() < (5e-3 if "live" in kind else 1e-4) * theirs.norm()


def test_a_machine_may_call_its_loopback_otherwise(monkeypatch):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "loopback_0")])
    before = dict(os.environ)
    with _on_loopback():
        assert os.environ == before


@pytest.fixture(scope="module")
def two_devices(data, learnt, tmp_path_factory):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)  # one each, as under torchrun
    try:
        return train(data, tmp_path_factory.mktemp("two"), start=learnt, epochs=EPOCHS, devices=2)
    finally:
        torch.set_num_threads(threads)


def test_devices_validate_each_image_once_and_leave_no_team(data, two_devices):
    alone = tightbox.evaluate(two_devices.model_path, data, device="cpu")
    assert two_devices.metrics.images == 5
    assert two_devices.metrics["AP50"] == pytest.approx(alone["AP50"], abs=0.01) and alone["AP50"] > 0
    assert not torch.distributed.is_initialized()


def start_nodes(data, learnt, folder):
    """Two nodes on loopback. Each has its own folder, as machines without a shared disk have."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    launcher += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    options = "--from", learnt, "--epochs", EPOCHS, "--resume", "--checkpoint-minutes", 0
    return [
        subprocess.Popen(
            [*launcher, f"--node-rank={node}", "-m", "tightbox", *arguments(data, folder / str(node), *options)],
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for node in range(2)
    ]


def test_two_nodes_resume_after_one_is_killed(data, learnt, two_devices, tmp_path):
    first, second = start_nodes(data, learnt, tmp_path)
    while first.poll() is None and not (tmp_path / "0" / "checkpoint.safetensors").exists():
        time.sleep(0.01)
    for worker in Path(f"/proc/{second.pid}/task/{second.pid}/children").read_text().split():
        os.kill(int(worker), signal.SIGKILL)
    second.kill()
    second.communicate()
    assert "Error: Another process of this run has ended" in first.communicate(timeout=120)[1]
    assert not (tmp_path / "0" / "model.safetensors").exists()

    nodes = start_nodes(data, learnt, tmp_path)
    (results, notices), (silence, _) = (node.communicate(timeout=300) for node in nodes)
    assert [node.returncode for node in nodes] == [0, 0]
    assert "Resuming at" in notices and "AP50" in results and "AP50" not in silence
    assert not (tmp_path / "1").exists()
    assert same_weights(tmp_path / "0", two_devices.model_path.parent)
