import pytest
import torch
from torch.testing import assert_close
from training.tiny import drawn_batch, narrow_spec

from tightbox.models.build import build
from tightbox.training.checkpoint import Standing, capture, restore
from tightbox.training.recipe import Recipe
from tightbox.training.trainer import Trainer


def trainer_for(recipe=None, name="tight-s", **options):
    torch.manual_seed(0)
    return Trainer(build(narrow_spec(name)), recipe or Recipe(), 4, torch.device("cpu"), **options)


def gradients(trainer, batch):
    trainer.network.zero_grad()
    trainer.backward(batch)
    return torch.cat([weight.grad.flatten() for weight in trainer.weights])


@pytest.mark.parametrize("empty", [(), (0, 1)], ids=["full", "one pass empty"])
@pytest.mark.parametrize("name", ["tight-s", "retinanet", "faster-rcnn"])
def test_accumulation_is_close_to_the_whole_batch(name, empty):
    recipe, batch = Recipe(frozen_norms="all"), drawn_batch(range(4), empty)
    whole, halves = (trainer_for(recipe, name, passes=passes) for passes in (1, 2))
    for trainer in (whole, halves):
        for key in trainer.network.class_parameters():
            if key.endswith("bias"):
                trainer.network.get_parameter(key).data.zero_()  # false alarms everywhere, so that empty images count
    expected = gradients(whole, batch)
    assert (gradients(halves, batch) - expected).norm() < 0.5 * expected.norm()


@pytest.mark.parametrize(("length", "progress", "rests"), [(100, 0.5, True), (100, 0.8, False), (4000, 0.5, False)])
def test_bvr_rests_only_early_in_a_short_run(length, progress, rests):
    trainer = trainer_for(Recipe(bvr_rest=0.8))
    trainer.steps = round(length * progress)
    before = capture(trainer, Standing(), {}).part("network")
    losses = trainer.step(drawn_batch(range(2)), progress)
    moved = {name for name, weight in trainer.network.named_parameters() if not torch.equal(weight, before[name])}
    assert "classify.weight" in moved
    assert any(name.startswith("enricher.") for name in moved) != rests
    assert (losses["point"] == 0) == rests


def test_a_step_that_overflows_changes_nothing():
    trainer, batch = trainer_for(), drawn_batch(range(2))
    trainer.step(batch, 0.5)
    before = capture(trainer, Standing(), {}).tensors
    hook = trainer.network.backbone.register_forward_hook(lambda *call: [level * 1e38 for level in call[2]])
    trainer.step(batch, 0.5)
    assert trainer.faults == 1
    assert_close(capture(trainer, Standing(), {}).tensors, before, rtol=0, atol=0)
    hook.remove()
    trainer.step(batch, 0.5)
    assert trainer.faults == 0


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_agrees_with_full(precision):
    batch = drawn_batch([0])
    full, half = (sum(trainer_for(precision=name).step(batch, 0).values()) for name in ("fp32", precision))
    assert half.dtype == torch.float32 and half != full
    assert_close(half, full, rtol=0.1, atol=0)


def test_the_loss_scale_falls_on_overflow_and_is_restored():
    trainer, resumed = (trainer_for(precision="fp16") for _ in range(2))
    trainer.scaler.load_state_dict(trainer.scaler.state_dict() | {"scale": 2.0**40})
    trainer.step(drawn_batch([0]), 0)
    assert (trainer.faults, trainer.scaler.get_scale()) == (0, 2.0**39)
    restore(resumed, capture(trainer, Standing(), {}))
    assert resumed.scaler.get_scale() == 2.0**39


def test_compiling_keeps_the_result_and_the_weights_names():
    plain, compiled = trainer_for(), trainer_for(compile=True)
    graphs, batch = [], drawn_batch([0])
    with torch.compiler.set_stance(force_backend=lambda graph, inputs: graphs.append(graph) or graph):
        assert_close(compiled.step(batch, 0.5), plain.step(batch, 0.5))
    assert len(graphs) == 2
    assert_close(compiled.network.state_dict(), plain.network.state_dict())
