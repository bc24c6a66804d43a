"""What only a GPU can show. Nothing here downloads."""

import copy
import signal
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from training.tiny import at_step, drawn_batch, narrow_spec, records, train

import tightbox
from tightbox.architectures import MODEL_NAMES
from tightbox.models import gpu
from tightbox.models.backend import TorchBackend
from tightbox.models.build import build
from tightbox.training.distributed import meet
from tightbox.training.drawn_shapes import draw_dataset, draw_scene
from tightbox.training.recipe import Recipe
from tightbox.training.team import Team
from tightbox.training.trainer import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

DEVICE = "cuda"
RECIPE = Recipe(frozen_stride=0, frozen_norms="none", frozen_depthwise=False, average=False, rate=1e-4)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    draw_dataset(folder, {"train": 16, "val": 4})
    return folder


def test_compiled_training_starts_from_the_same_loss(data, tmp_path):
    options = {"device": DEVICE, "epochs": 1, "workers": 0, "settings": {"backbone_rate": 0}}  # less to compile
    for name in ("plain", "compiled"):
        train(data, tmp_path / name, compile=name == "compiled", **options)
    plain, compiled = (sum(records(tmp_path / name)[0]["losses"].values()) for name in ("plain", "compiled"))
    assert compiled == pytest.approx(plain, rel=0.1)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_trains_in_half_precision_and_predicts_as_on_the_cpu(name):
    torch.manual_seed(0)
    spec, batch = narrow_spec(name), drawn_batch(range(3), empty=[2])
    network = build(with_no_floor(spec))
    has_bf16 = DEVICE == "cpu" or torch.cuda.is_bf16_supported(including_emulation=False)
    for precision in ["fp16", "bf16"][: 1 + has_bf16]:
        trainer = Trainer(network, RECIPE, 3, torch.device(DEVICE), precision=precision)
        before = [weight.clone() for weight in trainer.weights]
        trainer.scaler.load_state_dict(trainer.scaler.state_dict() | {"scale": 2.0})
        losses = trainer.step(batch, 0.5)
        assert trainer.faults == 0 and all(loss.isfinite() for loss in losses.values()), (precision, losses)
        assert any(not torch.equal(*pair) for pair in zip(before, trainer.weights, strict=True)), precision

    given = batch.images[:1].numpy(), batch.sizes[:1].numpy(), 0.0
    on_cpu, on_gpu = (TorchBackend(network, torch.device(on), float32=True).run(*given) for on in ("cpu", DEVICE))
    assert share_matched(on_cpu, on_gpu) >= 0.8
    in_half = TorchBackend(network, torch.device(DEVICE))
    boxes, scores, _ = in_half.run(*given)
    assert boxes.dtype == scores.dtype == np.float32 and np.isfinite(boxes).all() and in_half.gpu.half
    assert scores.max() == pytest.approx(on_cpu[1].max(), rel=0.2)


@pytest.mark.parametrize("name", ["tight-s", "atss-sabl-bvr", "faster-rcnn-nl-sabl"])
def test_recorded_runs_give_what_plain_ones_do_on_new_images(name, monkeypatch):
    torch.manual_seed(0)
    network = build(with_no_floor(narrow_spec(name)))
    batches = [(batch.images.numpy(), batch.sizes.numpy(), 0.0) for batch in map(drawn_batch, ([0], [1], [2, 3], [4]))]
    backend = TorchBackend(network, torch.device(DEVICE), float32=True)
    plain = [backend.run(*given) for given in batches]
    monkeypatch.setattr(gpu, "PLAIN_RUNS", 0)
    for _ in range(2):
        for given, expected in zip(batches, plain, strict=True):
            assert share_matched(expected, backend.run(*given)) >= 0.8
        assert len(backend.network.backbone.recordings) == 2
        backend = copy.deepcopy(backend)


@pytest.mark.parametrize("plain_runs", [16, 0])
def test_half_precision_keeps_the_bundled_models_boxes(plain_runs, monkeypatch):
    monkeypatch.setattr(gpu, "PLAIN_RUNS", plain_runs)
    images = [draw_scene(np.random.default_rng(seed))[0] for seed in range(4)]
    exact, half = (tightbox.load(device=DEVICE, float32=float32) for float32 in (True, False))
    for network in (exact.backend.network, half.backend.network):  # drawn shapes are none of its classes
        network.shape = replace(network.shape, score_floor=0.0)
    for network in (exact.backend.network, half.backend.network):
        network.shape = replace(network.shape, score_floor=0.0)  # drawn shapes are none of its classes
    errors = []
    for image in images:
        expected, found = exact.predict(image, 0.0), half.predict(image, 0.0)
        errors += [np.abs(box - found.boxes).max(1).min() for box in expected.boxes[:5]]
    assert len(errors) == 20 and np.median(errors) < 0.5
    assert half.backend.gpu.half
    given = np.zeros((1, 384, 384, 3), np.uint8), np.array([[384, 384]]), np.array([[[9, 9, 300, 200]]], np.float32)
    assert all(field.dtype == np.float32 and np.isfinite(field).all() for field in half.backend.refine(*given))


@pytest.mark.parametrize("plain_runs", [16, 0])
def test_a_model_that_overflows_half_precision_falls_back_to_float32(plain_runs, monkeypatch, caplog):
    monkeypatch.setattr(gpu, "PLAIN_RUNS", plain_runs)
    torch.manual_seed(0)
    network, batch = build(with_no_floor(narrow_spec("atss"))), drawn_batch([0])
    with torch.no_grad():
        network.pyramid.laterals[0].conv.weight *= 1e7  # the towers' norms undo it
    given = batch.images.numpy(), batch.sizes.numpy(), 0.0
    expected, found = (TorchBackend(network, torch.device(DEVICE), float32).run(*given) for float32 in (True, False))
    assert "overflow half precision" in caplog.text and share_matched(expected, found) >= 0.8


def with_no_floor(spec):
    """An untrained model has no score above the usual floor."""
    return replace(spec, architecture=replace(spec.architecture, score_floor=0.0))


def share_matched(expected, found):
    """Of the best twenty boxes. Near ties can fall either way in top-k and NMS, so rows are matched, not compared."""
    (boxes, scores, labels), (other_boxes, other_scores, other_labels) = (
        [field[0] for field in side] for side in (expected, found)
    )
    best = np.flatnonzero(scores > 0)[:20]
    assert len(best)
    same = np.abs(boxes[best, None] - other_boxes).max(-1) < 0.1
    same &= np.isclose(scores[best, None], other_scores, rtol=0.01, atol=0) & (labels[best, None] == other_labels)
    return same.any(1).mean()


@pytest.mark.parametrize(
    "options", [{}, {"precision": "fp16", "accumulate": 2}, {"tile": 128, "batch": 16, "epochs": 2}], ids=str
)
def test_a_run_with_loader_workers_stops_and_resumes(data, tmp_path, options):
    options = {"device": DEVICE, "epochs": 6, "workers": 2, **options}
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path, callback=at_step(6, lambda: signal.raise_signal(signal.SIGINT)), **options)
    run = train(data, tmp_path, resume=True, **options)
    steps = [record["step"] for record in records(tmp_path) if "losses" in record]
    assert steps == sorted(set(steps)) and steps[-1] > 6
    assert tightbox.evaluate(run.model_path, data, device=DEVICE)["AP50"] == pytest.approx(run.metrics["AP50"], abs=2)


def test_out_of_memory_says_what_to_lower(data, tmp_path):
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2**26
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties(0).total_memory)
    try:
        with pytest.raises(tightbox.TightboxError, match=r"Out of memory on cuda.*--accumulate 2"):
            train(data, tmp_path, device=DEVICE, size=1024, batch=16, workers=0)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_the_team_works_over_nccl(tmp_path, monkeypatch):
    """One process is all that one GPU allows, but it takes the path of many."""
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    losses = []
    for context in (nullcontext(Team()), meet(tmp_path, DEVICE, 0, 1)):
        with context as team:
            torch.manual_seed(0)
            trainer = Trainer(build(narrow_spec("tight-s")), RECIPE, 4, torch.device(DEVICE), passes=2)
            losses.append(float(sum(trainer.step(drawn_batch(range(4)), 0.5).values())))
            trainer.step(drawn_batch(range(4)), 0.5)
            assert trainer.faults == 0 and team.largest(1.0) == [1.0]
    assert losses[1] == pytest.approx(losses[0], rel=0.1)
