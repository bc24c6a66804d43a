import errno
import json
import os
import shutil
import signal
import subprocess
import time
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from training.tiny import at_step, command, records, same_weights, train

import tightbox
from tightbox import TightboxError
from tightbox.models.tight import TightDetector
from tightbox.training.checkpoint import copy_of, read_checkpoint
from tightbox.training.validation import Validator


def stopped(data, out, step, **options):
    """A run that Ctrl-C ends at `step`."""
    with pytest.raises(KeyboardInterrupt):
        train(data, out, callback=at_step(step, lambda: signal.raise_signal(signal.SIGINT)), **options)
    return out


def fill_disk(monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", refuse)


@pytest.fixture(scope="module")
def undisturbed(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("undisturbed"), epochs=3).model_path.parent


@pytest.fixture(scope="module")
def _unfinished(data, tmp_path_factory):
    return stopped(data, tmp_path_factory.mktemp("unfinished"), 3, epochs=3)


@pytest.fixture
def unfinished(_unfinished, tmp_path):
    return shutil.copytree(_unfinished, tmp_path / "run")


def test_ctrl_c_leaves_a_model_and_resuming_needs_no_options(data, undisturbed, tmp_path, caplog):
    handler = signal.getsignal(signal.SIGINT)
    stopped(data, tmp_path, 3, epochs=3)
    assert "--resume" in caplog.text
    assert signal.getsignal(signal.SIGINT) is handler
    assert tightbox.load(tmp_path).names == ("disc", "rectangle", "triangle")
    assert not same_weights(tmp_path, undisturbed)

    tightbox.train(data, tmp_path, resume=True, device="cpu", workers=2, cache_gb=0)
    assert same_weights(tmp_path, undisturbed)
    assert not (tmp_path / "checkpoint.safetensors").exists()
    resumed, whole = ([row["losses"] for row in records(run) if "losses" in row] for run in (tmp_path, undisturbed))
    assert resumed == whole


@pytest.mark.parametrize(
    "options",
    [
        {"recipe": "coco-2x-ms"},
        {"settings": {"optimizer": "adamw"}, "accumulate": 2},
        {"tile": 128, "batch": 16},
        {"settings": {"bvr_rest": 0.6}},
    ],
    ids=["sgd", "adamw", "tiles", "resting"],
)
def test_resuming_is_exact(data, tmp_path, options):
    options = {"epochs": 1 if "tile" in options else 2, "validate": False, **options}
    train(data, tmp_path / "whole", **options)
    train(data, stopped(data, tmp_path / "parts", 2, **options), resume=True, **options)
    assert same_weights(tmp_path / "whole", tmp_path / "parts")


def test_random_layers_resume_exactly(data, tmp_path, monkeypatch):
    losses = TightDetector.losses
    monkeypatch.setattr(
        TightDetector, "losses", lambda *given: {name: loss * torch.rand(()) for name, loss in losses(*given).items()}
    )
    train(data, tmp_path / "whole", epochs=1, validate=False)
    train(data, stopped(data, tmp_path / "parts", 1, epochs=1, validate=False), resume=True)
    assert same_weights(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_command_survives_sigterm_and_sigkill(data, tmp_path):
    out, options = tmp_path / "run", ["--epochs", 8, "--resume", "--checkpoint-minutes", 0, "--workers", 1]
    environment = {**os.environ, "OMP_NUM_THREADS": str(torch.get_num_threads())}
    for number, step in ((signal.SIGTERM, 3), (signal.SIGKILL, 9)):
        process = subprocess.Popen(
            command(data, out, *options), stderr=subprocess.PIPE, text=True, env=environment, start_new_session=True
        )
        while process.poll() is None and not (out / "metrics.jsonl").exists():
            time.sleep(0.01)
        while process.poll() is None and f'"step": {step},' not in (out / "metrics.jsonl").read_text():
            time.sleep(0.01)
        if number == signal.SIGTERM:
            with pytest.raises(TightboxError, match="Another run is at work"):
                train(data, out, overwrite=True)
        os.killpg(process.pid, number)  # the loader's worker too, as a scheduler does
        message = process.communicate()[1]
        if number == signal.SIGTERM:
            assert process.returncode == 143 and "--resume" in message and "Traceback" not in message
    assert read_checkpoint(out / "checkpoint.safetensors").standing.steps >= 7
    train(data, out, resume=True)
    train(data, tmp_path / "whole", epochs=8)
    assert same_weights(out, tmp_path / "whole")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"epochs": 4}, "--epochs is 4, but was 3"),
        ({"seed": 1}, "--seed is 1, but was 0"),
        ({"size": 96}, "--size is 96, but was 64"),
        ({"minutes": 1}, "--minutes"),
        ({"tile": True}, "--tile"),
        ({"validate": False}, "--no-val"),
        ({"settings": {"rate": 0.1}}, "--set rate=0.1"),
    ],
)
def test_a_changed_setting_is_refused_by_name(data, unfinished, change, named):
    with pytest.raises(TightboxError, match=named):
        train(data, unfinished, resume=True, **change)


def test_a_moved_dataset_is_accepted_and_a_changed_one_refused(data, unfinished, undisturbed, tmp_path):
    moved = shutil.copytree(data, tmp_path / "moved")
    file = moved / "train" / "annotations.json"
    labels = file.read_text()
    changed = json.loads(labels)
    changed["annotations"][0]["bbox"][0] += 1
    file.write_text(json.dumps(changed))
    with pytest.raises(TightboxError, match=r"changed since the run began: the training boxes\."):
        train(moved, unfinished, resume=True)
    file.write_text(labels)
    train(moved, unfinished, resume=True, model="tight-s", seed=0)
    assert same_weights(unfinished, undisturbed)


def test_resuming_a_finished_run_changes_nothing(data, undisturbed):
    before = (undisturbed / "model.safetensors").stat().st_mtime_ns
    assert train(data, undisturbed, resume=True).images_seen == 32
    assert (undisturbed / "model.safetensors").stat().st_mtime_ns == before


def test_a_finished_run_without_its_model_is_not_called_saved(data, undisturbed, tmp_path):
    out = shutil.copytree(undisturbed, tmp_path / "run", ignore=shutil.ignore_patterns("model.safetensors"))
    with pytest.raises(TightboxError, match=r"model\.safetensors is gone"):
        train(data, out, resume=True)


def test_a_damaged_checkpoint_is_named(data, unfinished):
    (unfinished / "checkpoint.safetensors").write_bytes(b"damaged")
    with pytest.raises(TightboxError, match=r"checkpoint\.safetensors is damaged"):
        train(data, unfinished, resume=True)


def test_a_full_disk_harms_nothing(data, unfinished, undisturbed, monkeypatch, caplog):
    before = {file: file.read_bytes() for file in unfinished.glob("*.safetensors")}
    fill_disk(monkeypatch)
    with pytest.raises(TightboxError, match="No space left"):
        train(data, unfinished, resume=True, checkpoint_minutes=0)
    assert "Could not save" in caplog.text
    assert {file: file.read_bytes() for file in unfinished.glob("*.safetensors*")} == before
    monkeypatch.undo()
    train(data, unfinished, resume=True)
    assert same_weights(unfinished, undisturbed)


def test_a_failing_callback_loses_no_step(data, undisturbed, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(data, tmp_path, epochs=3, callback=at_step(2, lambda: 1 / 0))
    assert read_checkpoint(tmp_path / "checkpoint.safetensors").standing.steps == 2
    train(data, tmp_path, resume=True)
    assert same_weights(tmp_path, undisturbed)


def test_a_run_is_not_replaced_unasked(data, undisturbed, unfinished):
    with pytest.raises(TightboxError, match="--overwrite"):
        train(data, undisturbed)
    with pytest.raises(TightboxError, match=r"unfinished run.*--resume"):
        train(data, unfinished)


def test_overwriting_keeps_the_old_model_until_the_new_one_is_finished(data, undisturbed, tmp_path):
    out = shutil.copytree(undisturbed, tmp_path / "run")
    old = (out / "model.safetensors").read_bytes()
    with pytest.raises(TightboxError, match="no model called"):
        train(data, out, overwrite=True, model="tight-z")
    with pytest.raises(ZeroDivisionError):
        train(data, out, overwrite=True, epochs=2, callback=at_step(1, lambda: 1 / 0))
    assert (out / "model.safetensors").read_bytes() == old
    stopped(data, out, 2, overwrite=True, epochs=2)
    assert (out / "previous.safetensors").read_bytes() == old
    train(data, out, overwrite=True, resume=True, epochs=2)
    assert [file.name for file in out.glob("*.safetensors")] == ["model.safetensors"]


def test_a_diverged_run_keeps_its_last_good_state(data, tmp_path, monkeypatch):
    losses = TightDetector.losses

    def diverge():
        monkeypatch.setattr(TightDetector, "losses", lambda *given: {"class": losses(*given)["class"] * torch.nan})

    with pytest.raises(TightboxError, match=r"diverged at step 5.*of step 3\b.*--set rate="):
        train(data, tmp_path, epochs=20, checkpoint_minutes=0, callback=at_step(4, diverge))
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "model.safetensors").values())


def test_an_absurd_rate_is_called_divergence(data, tmp_path):
    with pytest.raises(TightboxError, match="diverged"):
        train(data, tmp_path, epochs=10, settings={"rate": 1e12})


def test_early_stopping_keeps_the_best_weights_across_a_resume(data, tmp_path, monkeypatch):
    scores, weights, validate = {1: 0.0, 2: 0.0, 3: 10.0, 4: 30.0, 5: 20.0, 6: 30.0}, [], Validator.__call__

    def scripted(validator, network, stop, deadline):
        state = copy_of(network.state_dict())
        seen = [
            epoch for epoch, other in enumerate(weights, 1) if all(map(torch.equal, state.values(), other.values()))
        ]
        weights.extend([] if seen else [state])
        metrics = validate(validator, network, stop, deadline)
        return metrics and replace(metrics, summary=metrics.summary | {"AP": scores[seen[0] if seen else len(weights)]})

    monkeypatch.setattr(Validator, "__call__", scripted)
    options = {"epochs": 30, "patience": 2, "batch": 10}
    whole = train(data, tmp_path / "whole", **options)
    parts = train(data, stopped(data, tmp_path / "parts", 5, **options), resume=True, **options)
    for run in (whole, parts):
        assert (run.images_seen, run.metrics["AP"]) == (60, 30)
        torch.testing.assert_close(load_file(run.model_path), weights[3], rtol=0, atol=0)
