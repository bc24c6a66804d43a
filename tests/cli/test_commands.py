import json
import subprocess
import sys

import pytest
from inference.rectangles import make_model, make_spec, save_coco, save_picture

import tightbox
from tightbox import api
from tightbox.cli import main

SCENES = {50: [(8, 16, 40, 48, 0), (64, 8, 120, 32, 1)], 4: [(72, 56, 96, 88, 2)]}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a folder with a dataset `data`; the model `rectangles` needs no network."""
    load = api.load
    monkeypatch.setattr(
        api, "load", lambda name, **options: make_model(smallest=4) if name == "rectangles" else load(name)
    )
    monkeypatch.chdir(tmp_path)
    save_coco(tmp_path / "data", SCENES)

    def run(command):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        return stop.value.code, *capsys.readouterr()

    return run


def imported_by(*arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "tightbox", *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr
    return {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}


def test_help_imports_nothing_heavy():
    modules = imported_by("--help")
    assert "typer" in modules and not modules & {"torch", "numpy", "cv2", "rich", "PIL"}


def test_scoring_results_needs_no_torch(run):
    run("evaluate rectangles data --save-results results.json")
    modules = imported_by("evaluate", "results.json", "data")
    assert "numpy" in modules and "torch" not in modules


def test_version(run):
    assert run("--version")[:2] == (0, f"tightbox {tightbox.__version__}\n")


def test_evaluate_prints_tables_or_one_json_object(run):
    status, out, _ = run("evaluate rectangles data --json")
    assert status == 0
    assert [json.loads(out)[key] for key in ("AP", "AP50", "AP75", "AP90")] == pytest.approx([100] * 4)
    rows = [line.split()[:7] for line in run("evaluate rectangles data")[1].splitlines()]
    assert ["green", "1", *["100.0"] * 5] in rows


@pytest.mark.parametrize("option", ["--ids data", "--format coco --tta"])
def test_predicted_results_can_be_scored(run, tmp_path, option):
    if "--ids" not in option:
        save_coco(tmp_path / "data", SCENES, category_ids=(7, 8, 9))
    assert run(f"predict rectangles data/val --out results.json {option}")[:2] == (0, "")
    assert json.loads(run("evaluate results.json data --json")[1])["AP"] == pytest.approx(100)


def test_tile_options_reach_the_model(run, tmp_path):
    save_picture(tmp_path / "large.png", [(500, 300, 508, 308, 0)], height=600, width=800)
    outputs = [run(f"predict rectangles large.png {option}")[1] for option in ("", "--tile", "--tile-size 200")]
    assert [len(json.loads(out)[0]["detections"]) for out in outputs] == [0, 1, 1]


def test_an_unreadable_file_is_named_and_the_rest_are_done(run, tmp_path):
    (tmp_path / "data/val/broken.jpg").write_text("not a picture")
    status, out, err = run("predict rectangles data/val --draw drawn")
    assert (status, len(json.loads(out)), len(list((tmp_path / "drawn").iterdir()))) == (1, 2, 2)
    assert "broken.jpg" in err and "1 of 3 images" in err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("predict absent.safetensors data/val", "no model at absent.safetensors"),
        ("predict data/val/scene0.png data/val", "not a model file"),
        ("predict rectangles absent.jpg", "absent.jpg"),
        ("predict rectangles data/instances_val.json", "instances_val.json"),
        ("predict rectangles data/val --threshold 50", "from 0 to 1"),
        ("predict rectangles data/val --out a.xlsx", "implies no format"),
        ("predict rectangles data/val --format voc", "Choose from json"),
        ("predict rectangles data/val --format yolo", "--out"),
        ("predict rectangles data/val --ids data --out a.csv", "only in COCO results"),
        ("predict rectangles data/val --no-tile --tile-size 64", "contradict"),
        ("predict rectangles data/val --out data/instances_val.json/a.json", "instances_val.json"),
        ("evaluate absent.json data", "no results file"),
        ("evaluate data/instances_val.json data", "should be a COCO results file"),
        ("evaluate data/instances_val.json data --tta", "need a model"),
        ("evaluate rectangles absent", "absent"),
        ("evaluate rectangles data --split train", "train"),
    ],
)
def test_bad_input_gets_one_message_and_status_1(run, command, cause):
    status, out, err = run(command)
    assert (status, out) == (1, "")
    assert err.startswith("Error: ") and cause in err and err.count("\n") == 1


def test_a_saved_network_loads_and_scores_the_same_alone_and_in_a_batch(tmp_path):
    from tightbox.models.build import build
    from tightbox.models.saving import save_network

    spec = make_spec(64)
    save_network(tmp_path / "model.safetensors", build(spec), spec)
    model = tightbox.load(tmp_path, device="cpu")
    images = [save_picture(tmp_path / f"{number}.png", objects) for number, objects in SCENES.items()]
    together, alone = model.predict(images, 0)[1], model.predict(images[1], 0)
    assert model.spec == spec and len(alone) > 0
    assert together.scores[0] == pytest.approx(alone.scores[0], abs=1e-5)
