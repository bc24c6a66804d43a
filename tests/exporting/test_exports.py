import copy
import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from exporting.lively import TIGHT, save_lively
from numpy.testing import assert_allclose
from PIL import Image

import tightbox
from tightbox import TightboxError
from tightbox.cli import main
from tightbox.exporting.comparing import trial_photos
from tightbox.inference.exports.backend import PLAIN_RUNS

DOCS = Path(__file__).parents[2] / "docs" / "exporting.md"
NAMES = ("é & <b>", "猫")
PHOTO = trial_photos(1, 40, 64)[0]
both_formats = pytest.mark.parametrize("name", ["model.onnx", "model.xml"])

# Stops the process before anything could be sent: a runtime imported without its opt-out, a socket or a child.
WATCHED = """
import os, sys
OPT_OUTS = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "openvino": "OPENVINO_TELEMETRY_OPTOUT"}
class Finder:
    def find_spec(self, name, *_):
        if name in ("torch", "ml_dtypes") or (name in OPT_OUTS and os.environ.get(OPT_OUTS[name]) != "1"):
            stop(name)
def stop(cause):
    print("stopped at", cause, file=sys.stderr, flush=True)
    os._exit(3)
sys.meta_path.insert(0, Finder())
REACHING_OUT = ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request", "os.fork")
sys.addaudithook(lambda event, _: event in REACHING_OUT and stop(event))
import tightbox
for name in ("model.onnx", "model.xml"):
    model = tightbox.load(name)
    print(len(model.refine("photo.jpg", model.predict("photo.jpg", 0.0))))
sys.meta_path.pop(0)
import onnx  # still sound after its schema was read alone
onnx.checker.check_model(onnx.load("model.onnx"))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model, its two exports and a photo of twice its size."""
    folder = tmp_path_factory.mktemp("exports") / "dossier é"
    folder.mkdir()
    save_lively(folder / "model.safetensors", "tight-s", TIGHT, NAMES)
    tightbox.export(folder, folder / "model.onnx")
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(folder), "--out", str(folder / "model.xml")])
    Image.fromarray(PHOTO.repeat(2, 0).repeat(2, 1)).save(folder / "photo.jpg", "PNG")
    return folder


def assert_same(found, expected):
    assert len(expected) and found.labels.tolist() == expected.labels.tolist()
    assert_allclose(found.boxes, expected.boxes, atol=0.02)
    assert_allclose(found.scores, expected.scores, rtol=1e-3)


@both_formats
def test_an_export_stands_in_for_its_source(folder, name):
    source, export = tightbox.load(folder), tightbox.load(folder / name)
    assert export.spec == source.spec
    photos = [*trial_photos(2, 90, 200), trial_photos(1, 300, 70)[0]]
    for found, expected in zip(export.predict(photos, 0.0), source.predict(photos, 0.0), strict=True):
        assert_same(found, expected)
    assert_same(export.predict(photos[0], 0.0, tile=64), source.predict(photos[0], 0.0, tile=64))
    boxes = [[10, 10, 60, 70], [100, 5, 190, 40]]
    assert_same(export.refine(photos[0], boxes), source.refine(photos[0], boxes))
    assert len(export.predict(PHOTO, 1.0)) == len(export.refine(PHOTO, [])) == 0


@both_formats
def test_a_session_planned_for_one_shape_gives_the_same_boxes(folder, name):
    model = tightbox.load(folder / name)
    first, *_, last = model.predict([PHOTO] * (PLAIN_RUNS + 1), 0.0)
    assert len(model.backend.plans) == 1
    assert_same(last, first)


@both_formats
def test_a_loaded_export_can_be_shared_by_threads_and_copied_without_its_file(folder, name, tmp_path):
    model = tightbox.load(shutil.copytree(folder, tmp_path / "gone") / name)
    shutil.rmtree(tmp_path / "gone")
    photos = list(trial_photos(4, 40, 64))
    expected = model.predict(photos, 0.0)
    with ThreadPoolExecutor(4) as threads:
        for found, wanted in zip(threads.map(model.predict, photos, [0.0] * 4), expected, strict=True):
            assert_same(found, wanted)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same(twin.predict(photos[0], 0.0), expected[0])


def test_the_script_in_the_docs_needs_no_tightbox(folder):
    script = re.search(r"## Without tightbox.*?```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[1]
    assert len([line for line in script.splitlines() if line]) <= 10

    def run(script):
        barred = "import sys; sys.modules.update(tightbox=None, torch=None, onnx=None)\n"
        done = subprocess.run([sys.executable, "-Xutf8", "-c", barred + script], cwd=folder, capture_output=True)
        assert done.returncode == 0 and not done.stderr, done.stderr
        return [line.rsplit(" ", 5) for line in done.stdout.decode().splitlines()]

    assert run(script) == []  # an untrained model is sure of nothing
    rows, expected = (
        run(script.replace('spec["threshold"]', "0")),
        tightbox.load(folder).predict(folder / "photo.jpg", 0),
    )
    assert [row[0] for row in rows] == list(expected.class_names) != []
    assert_allclose(np.array([row[2:] for row in rows], float), expected.boxes, atol=0.05)


def test_running_exports_imports_no_torch_and_reports_nothing(folder, tmp_path):
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    before = set(folder.iterdir())
    done = subprocess.run([sys.executable, "-c", WATCHED], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and all(int(count) for count in done.stdout.split()), done.stderr
    assert list(tmp_path.rglob("*")) == [] and set(folder.iterdir()) == before


def without_metadata(content):
    model = onnx.load_model_from_string(content)
    del model.metadata_props[:]
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("model.onnx", lambda content: content[: len(content) // 2], "cut short"),
        ("model.onnx", lambda content: b"", "cut short"),
        ("model.onnx", lambda content: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.onnx", without_metadata, "not a tightbox model"),
        ("model.onnx", lambda content: content.replace(b"canvas_boxes", b"renamed_rows"), "export the model again"),
        ("model.xml", lambda content: content[: len(content) // 2], "damaged"),
        ("model.xml", lambda content: b"<annotation></annotation>", "no OpenVINO model"),
        ("model.xml", lambda content: content.replace(b"tightbox", b"other"), "not a tightbox model"),
        ("model.bin", lambda content: content[:-2000], "damaged"),
        ("model.bin", lambda content: content[:9000] + bytes(400) + content[9400:], "damaged"),
        ("model.bin", None, "both files"),
    ],
)
def test_a_damaged_or_foreign_file_is_named_with_the_cause(folder, tmp_path, name, damage, cause):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).unlink()
    if damage:
        (tmp_path / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(TightboxError, match=f"{name}.*{cause}"):
        tightbox.load(tmp_path / name.replace(".bin", ".xml"))


@both_formats
def test_what_an_export_cannot_do_is_explained(folder, name, tmp_path, monkeypatch):
    with pytest.raises(TightboxError, match=r"no device 'mps'.*cpu"):
        tightbox.load(folder / name, device="mps")
    with pytest.raises(TightboxError, match="can only be run"):
        tightbox.export(folder / name, tmp_path / "again.onnx")
    extra = "openvino" if name.endswith("xml") else "onnx"
    for module in ("onnx", "onnxruntime", "openvino"):
        monkeypatch.setitem(sys.modules, module, None)
    for attempt in (lambda: tightbox.load(folder / name), lambda: tightbox.export(folder, tmp_path / name)):
        with pytest.raises(TightboxError, match=rf"pip install.*\[{extra}\]"):
            attempt()


def test_other_files_are_never_replaced(folder, tmp_path):
    (tmp_path / "labels.xml").write_text("<annotation/>")
    (tmp_path / "weights.bin").write_text("someone's")
    (tmp_path / "link.onnx").symlink_to(folder / "model.safetensors")
    (tmp_path / "other.xml").write_text('<net name="other" version="11"/>')
    onnx.save(onnx.ModelProto(ir_version=9, producer_name="pytorch"), tmp_path / "other.onnx")
    causes = dict.fromkeys(("labels.xml", "weights.xml", "other.xml", "other.onnx"), "not an export by tightbox")
    causes |= {"link.onnx": "the model itself", "a.pt": "no format"}
    for name, cause in causes.items():
        with pytest.raises(TightboxError, match=cause):
            tightbox.export(folder, tmp_path / name)
    assert len(list(tmp_path.iterdir())) == 5


@both_formats
def test_an_earlier_export_or_an_empty_file_may_be_replaced(folder, tmp_path, name, monkeypatch):
    monkeypatch.setattr("tightbox.exporting.steps.write_export", lambda *_: (1, 1, None))
    (tmp_path / name).touch()
    for out in (folder / name, tmp_path / name):
        assert tightbox.export(folder, out).path == out
