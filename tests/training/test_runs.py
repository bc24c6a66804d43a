import json
import logging
import re
import shutil
import time
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from training.tiny import NARROW, TINY, arguments, at_step, records, train

import tightbox
from tightbox import TightboxError
from tightbox.cli import main
from tightbox.model_file import read_spec
from tightbox.models.tight import TightDetector
from tightbox.training import clock, loop
from tightbox.training.drawn_shapes import draw_dataset
from tightbox.training.ending import threshold_to_save


def test_command_leaves_a_model_a_log_and_pictures(data, tmp_path, capsys):
    main_exits(arguments(data, tmp_path, "--epochs", 1), 0)
    printed = capsys.readouterr()
    assert "AP50" in printed.out and "Saved" in printed.err
    files = {"model.safetensors", "run.json", "metrics.jsonl", "curves.png", "batch.jpg"}
    assert {file.name for file in tmp_path.glob("[!.]*")} == files


def main_exits(words, status):
    with pytest.raises(SystemExit) as ending:
        main(words)
    assert ending.value.code == status


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--epochs=1", "--minutes=1"], "not both"),
        (["--epochs=0"], "above zero"),
        (["--minutes=nan"], "above zero"),
        (["--set=batch=0"], "above zero"),
        (["--set=short_sides=90,60"], "the least and then the most"),
        (["--set=widht=8"], "Did you mean width"),
        (["--recipe=coco-3x"], "coco-1x"),
        (["--precision=half"], "fp16"),
        (["--patience=2", "--no-val"], "--no-val"),
        (["--tile-size=8"], "too small"),
        (["--from=absent"], "no model at"),
        (["--format=yolo"], "yolo"),
        (["--cache-gb=-1"], "zero or more"),
    ],
)
def test_bad_options_get_one_message_and_leave_nothing(data, tmp_path, capsys, words, cause):
    main_exits(arguments(data, tmp_path / "runs" / "new", *words), 1)
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert not any(tmp_path.iterdir())


def test_a_wrong_type_is_named(data, tmp_path):
    with pytest.raises(TightboxError, match="epochs"):
        train(data, tmp_path, epochs="3")


def test_files_of_another_program_are_not_replaced(data, tmp_path):
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(TightboxError, match=r"run\.json"):
        train(data, tmp_path)
    assert (tmp_path / "run.json").read_text() == "{}"


def test_five_images_train_one_at_a_time_and_evaluate_finds_the_hold_out(learnt, tmp_path):
    draw_dataset(tmp_path / "data", {"train": 5})
    run = train(tmp_path / "data", tmp_path / "run", start=learnt, batch=1, epochs=2, seed=7)
    assert run.images_seen == 8
    again = tightbox.evaluate(run.model_path, tmp_path / "data", device="cpu")
    assert again["AP50"] == pytest.approx(run.metrics["AP50"]) and again["AP50"] > 0
    assert read_spec(run.model_path).threshold == min(run.metrics.best_threshold, 0.5)


@pytest.mark.parametrize(
    ("best", "f1", "images", "objects", "saved"),
    [
        (0.8, 90, 40, 50, 0.8),
        (0.006, 1, 40, 50, 0.3),
        (0.8, 90, 3, 50, 0.3),
        (0.9, 100, 40, 2, 0.5),
        (0.2, 60, 40, 2, 0.2),
    ],
)
def test_a_threshold_is_saved_only_as_far_as_validation_can_tell(best, f1, images, objects, saved):
    metrics = SimpleNamespace(best_threshold=best, f1=f1, images=images, classes=[SimpleNamespace(objects=objects)])
    assert threshold_to_save(metrics, 40, 0.3) == saved


def test_validation_images_without_a_box_are_not_waited_for(data, tmp_path, caplog):
    file = shutil.copytree(data, tmp_path / "data") / "val" / "annotations.json"
    file.write_text(file.read_text().replace('"bbox"', '"iscrowd": 1, "bbox"'))
    with pytest.raises(TightboxError, match="nothing to validate on"):
        train(tmp_path / "data", tmp_path / "run", patience=1)
    assert train(tmp_path / "data", tmp_path / "run", epochs=1).metrics is None
    assert "no box to score against" in caplog.text and "To end in time" not in caplog.text


def test_a_run_stays_out_of_the_images(data):
    before = sorted(data.rglob("*"))
    with pytest.raises(TightboxError, match="holds the dataset's images"):
        train(data, data / "train")
    assert sorted(data.rglob("*")) == before


def test_no_val_needs_no_validation_image(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    for image in (copy / "val").glob("*.png"):
        image.write_bytes(b"not an image")
    with pytest.raises(TightboxError, match="val-001"):
        train(copy, tmp_path / "run", epochs=1)
    assert train(copy, tmp_path / "run", epochs=1, validate=False).metrics is None


def test_fine_tuning_keeps_the_parents_shape_scale_and_classes(data, tmp_path):
    parent = train(data, tmp_path / "parent", epochs=1, tile=128, batch=32, validate=False).model_path
    renamed = shutil.copytree(data, tmp_path / "data")
    for file in renamed.glob("*/annotations.json"):
        file.write_text(file.read_text().replace('"disc"', '"circle"'))
    options = {"epochs": 1, "batch": 70, "validate": False, "settings": {"rate": 1e-9}}
    child = tightbox.train(renamed, tmp_path / "child", start=parent.parent, **options).model_path
    before, after = read_spec(parent), read_spec(child)
    assert (after.architecture.width, after.preprocessing, after.tile) == (16, before.preprocessing, 128)
    old, new = (load_file(path)["classify.weight"] for path in (parent, child))
    torch.testing.assert_close(new, torch.stack([old.mean(0), old[1], old[2]]))
    with pytest.raises(TightboxError, match="no weights that fit"):
        tightbox.train(data, tmp_path / "wider", start=parent, settings={"width": 32})


def test_a_setting_means_the_same_however_it_is_spelled(data, tmp_path):
    train(data, tmp_path, {"Most-Zoom": 1.1}, epochs=1, validate=False)
    recipe = json.loads((tmp_path / "run.json").read_text())["recipe"]
    assert (recipe["most_zoom"], recipe["growth"]) == (1.1, 0)


def test_rare_classes_are_weighed_in_the_loss(data, tmp_path):
    for power in (0, 1):
        train(data, tmp_path / str(power), {"rare_weight": power}, epochs=1, validate=False)
    plain, weighed = (records(tmp_path / power)[0]["losses"] for power in "01")
    assert plain["point"] == weighed["point"] and plain["box"] != weighed["box"]


def test_a_papers_model_trains_by_its_recipe(data, tmp_path):
    options = TINY | {"model": "faster-rcnn", "recipe": "coco-1x", "epochs": 1, "batch": 8}
    tightbox.train(data, tmp_path, settings={key: NARROW[key] for key in ("width", "samples", "proposals")}, **options)
    assert records(tmp_path)[0]["rate"] == pytest.approx(0.001 * 0.02 * 8 / 16)
    assert json.loads((tmp_path / "run.json").read_text())["recipe"]["short_sides"] == [48, 48]


def test_callback_and_tensorboard_get_the_log(data, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    seen = []
    train(data, tmp_path, epochs=1, callback=seen.append, tensorboard=True)
    assert seen == records(tmp_path)
    board = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    logged = [record["losses"]["class"] for record in seen if "losses" in record]
    assert [event.value for event in board.Scalars("losses/class")] == pytest.approx(logged)


@pytest.mark.parametrize(("options", "advice"), [({}, "--accumulate 2"), ({"accumulate": 4}, "Lower --size")])
def test_out_of_memory_says_what_to_lower(data, tmp_path, monkeypatch, options, advice):
    monkeypatch.setattr(TightDetector, "losses", lambda *given: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(TightboxError, match=f"Out of memory on cpu.*{advice}"):
        train(data, tmp_path, **options)


@pytest.fixture
def pretend_time(monkeypatch):
    """A clock that moves only when told to, so that no result depends on this machine's speed."""
    now = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def costs(owner, method, seconds):
        original = getattr(owner, method)

        def slow(*given):
            now[0] += seconds(*given)
            return original(*given)

        monkeypatch.setattr(owner, method, slow)

    return costs


@pytest.mark.parametrize(("per_image", "scored"), [(0.5, 40), (4.0, 4)])
def test_minutes_end_on_time_however_slow_validation_is(tmp_path, pretend_time, caplog, per_image, scored):
    draw_dataset(tmp_path / "data", {"train": 8, "val": 40})
    pretend_time(TightDetector, "losses", lambda *given: 7.0)
    pretend_time(TightDetector, "forward", lambda network, images, *rest: per_image * len(images))
    with caplog.at_level(logging.INFO):
        run = train(tmp_path / "data", tmp_path / "run", minutes=2)
    assert 0.85 * 120 < run.seconds <= 120
    assert run.metrics.images >= scored
    assert ("To end in time" in caplog.text) == (run.metrics.images < 40)
    assert " left, " in caplog.text
    rates = [record["rate"] for record in records(tmp_path / "run")]
    assert rates[-1] < 0.2 * max(rates)


@pytest.mark.parametrize("warming_up", [0, 30])
def test_minutes_are_not_lost_to_a_poor_guess_or_a_slow_first_validation(
    tmp_path, pretend_time, caplog, monkeypatch, warming_up
):
    monkeypatch.setattr(loop, "INTERIM_VALIDATION_SHARE", 0.5 if warming_up else 0)
    draw_dataset(tmp_path / "data", {"train": 8, "val": 40})
    delays = iter([warming_up])
    pretend_time(TightDetector, "losses", lambda *given: 3.0)
    pretend_time(TightDetector, "forward", lambda network, images, *rest: next(delays, 0) + 0.1 * len(images))
    with caplog.at_level(logging.INFO):
        run = train(tmp_path / "data", tmp_path / "run", minutes=3)
    assert 180 - 8 < run.seconds <= 180
    assert "To end in time" not in caplog.text
    assert max(re.findall(r"(\S+) left, ", caplog.text)) < "0:03:00"


def test_minutes_count_every_sitting(data, tmp_path, pretend_time):
    pretend_time(TightDetector, "losses", lambda *given: 10.0)
    with pytest.raises(ZeroDivisionError):
        train(data, tmp_path, minutes=1, validate=False, callback=at_step(3, lambda: 1 / 0))
    run = train(data, tmp_path, resume=True)
    assert (run.images_seen, run.seconds) == (20, 50)


def test_the_wall_clock_never_runs_backward(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    wall, seen = clock.WallClock(100, done=0), []
    for validation_seconds in [50] * 40 + [1] * 58:
        now[0] += 1
        wall.expect(1, validation_seconds, 0)
        seen.append(wall.progress(0))
    assert seen == sorted(seen) and seen[95] < seen[96] == 1
