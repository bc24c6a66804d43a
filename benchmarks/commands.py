"""Time every command as a process and as a Python call, on a small input and on one ten times larger.

python benchmarks/commands.py VOC [--only predict export]

VOC is a dataset of photos with the bundled model's classes. Only the command line's times include starting Python
and importing; both include loading the model.
"""

import argparse
import contextlib
import io
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import msgspec
import torch

import tightbox
from tightbox.architectures import MODEL_NAMES, apply_settings, architecture_for
from tightbox.importing.weights import DISPOSABLE, Layout, _source
from tightbox.model_file import locate, read_spec
from tightbox.models.build import build
from tightbox.models.saving import save_network
from tightbox.videos import video_writer

MODEL = "tight-s"
PHOTOS = 15  # in the small input; ten times as many for the commands that run no network
FRAME_SIZE = (1280, 720)
RETINANETS = {1: {"backbone": "resnet18", "width": 64}, 10: {"backbone": "resnext101_32x8d", "width": 448}}


@dataclass(frozen=True)
class Case:
    """`arguments` and `call` do the same, to a path `out` that does not exist yet."""

    title: str
    size: str
    arguments: str
    call: Callable[[], object]


def write_dataset(source: Path, count: int, folder: Path) -> None:
    whole = tightbox.read_dataset(source, splits=["train"])
    tightbox.convert_dataset(replace(whole, splits={"train": whole.splits["train"][:count]}), "coco", folder)


def write_video(photos: Path, count: int, path: Path) -> None:
    """A pan across each photo in turn, for 15 frames."""
    width, height = FRAME_SIZE
    with video_writer(path, 30) as write:
        for photo in sorted(photos.rglob("*.jpg"))[: count // 15]:
            wide = cv2.resize(cv2.imread(str(photo), cv2.IMREAD_COLOR_RGB), (width + 60, height))
            for left in range(0, 60, 4):
                write(wide[:, left : left + width])


def write_model(name: str, path: Path) -> int:
    """An untrained model's file; returns its millions of weights."""
    spec = msgspec.structs.replace(read_spec(locate(MODEL)), name=name, architecture=architecture_for(name))
    network = build(spec)
    save_network(path, network, spec)
    return round(sum(map(torch.numel, network.parameters())) / 1e6)


def write_checkpoint(settings: dict[str, object], path: Path) -> int:
    """An untrained RetinaNet under MMDetection's names; returns its megabytes."""
    (architecture,) = apply_settings(settings, architecture_for("retinanet"))
    ours = build(msgspec.structs.replace(read_spec(locate(MODEL)), architecture=architecture)).state_dict()
    names = [name for name in ours if not name.endswith(DISPOSABLE)]
    torch.save(
        {"state_dict": {_source(name, ours, Layout("retinanet", False))[0][0]: ours[name] for name in names}}, path
    )
    return round(path.stat().st_size / 1e6)


def cases(source: Path, factor: int) -> list[Case]:
    """Write the inputs into the working folder."""
    few, many = PHOTOS * factor, 10 * PHOTOS * factor
    write_dataset(source, few, Path("few"))
    write_dataset(source, many, Path("many"))
    write_video(Path("few"), few, Path("clip.mp4"))
    scale = (factor / 1.2) ** 0.5
    photo = cv2.imread(str(min(Path("few").rglob("*.jpg"))))
    cv2.imwrite("photo.jpg", cv2.resize(photo, (round(1200 * scale), round(1000 * scale))))
    weights = write_model(MODEL if factor == 1 else "tight-l", Path("model.safetensors"))
    megabytes = write_checkpoint(RETINANETS[factor], Path("checkpoint.pth"))
    photos, frames, labelled = f"{few} photos", f"{few} frames", f"{many} photos"
    return [
        Case("train", photos, "train few --out out --epochs 1 --size 384 --no-val",
             lambda: tightbox.train("few", "out", epochs=1, size=384, validate=False)),
        Case("predict", photos, f"predict {MODEL} few --out out/a.json",
             lambda: tightbox.predict(MODEL, "few", out="out/a.json")),
        Case("predict, an export", photos, "predict ../model.onnx few --out out/a.json",
             lambda: tightbox.predict("../model.onnx", "few", out="out/a.json")),
        Case("predict --draw, video", frames, f"predict {MODEL} clip.mp4 --out out/a.json --draw out",
             lambda: tightbox.predict(MODEL, "clip.mp4", out="out/a.json", draw="out")),
        Case("evaluate", photos, f"evaluate {MODEL} few --split train",
             lambda: tightbox.evaluate(MODEL, "few", split="train")),
        Case("evaluate --report", photos, f"evaluate {MODEL} few --split train --report out/a.html",
             lambda: tightbox.evaluate(MODEL, "few", split="train", report="out/a.html")),
        Case("explain", f"{factor} MP", f"explain {MODEL} photo.jpg --out out/a.png",
             lambda: tightbox.explain(MODEL, "photo.jpg", out="out/a.png")),
        Case("refine", photos, "refine few --out out", lambda: tightbox.refine("few", "out")),
        Case("check", labelled, "check many", lambda: tightbox.check_dataset("many")),
        Case("convert", labelled, "convert many --to yolo --out out",
             lambda: tightbox.convert_dataset("many", "yolo", "out")),
        Case("export", f"{weights} M weights", "export model.safetensors --out out/a.onnx",
             lambda: tightbox.export("model.safetensors", "out/a.onnx")),
        Case("import", f"{megabytes} MB", "import checkpoint.pth --out out/a.safetensors",
             lambda: tightbox.import_checkpoint("checkpoint.pth", "out/a.safetensors")),
        Case("models", "none", "models", lambda: [architecture_for(name).backbone for name in MODEL_NAMES]),
    ]  # fmt: skip


def run_command(arguments: str) -> None:
    # An installed package has its bytecode.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-m", "tightbox", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(f"tightbox {arguments}\n{done.stderr}")


def seconds(action: Callable[..., object], *arguments: str) -> float:
    shutil.rmtree("out", ignore_errors=True)
    os.sync()  # or saving one file waits for the inputs to reach the disk
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        action(*arguments)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("voc", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], metavar="COMMAND")
    options = parser.parse_args()
    source, rows = options.voc.resolve(), {}
    logging.getLogger("tightbox").setLevel(logging.ERROR)
    for name in tightbox.__all__:
        getattr(tightbox, name)
    with tempfile.TemporaryDirectory() as folder:
        tightbox.export(MODEL, Path(folder, "model.onnx"))
        for factor in (1, 10):
            Path(folder, str(factor)).mkdir()
            with contextlib.chdir(Path(folder, str(factor))):
                for case in cases(source, factor):
                    if case.title.startswith(tuple(options.only)):
                        times = seconds(run_command, case.arguments), seconds(case.call)
                        rows.setdefault(case.title, []).extend([case.size, *(f"{value:.2f}" for value in times)])
                        print(case.title, *rows[case.title][-3:], file=sys.stderr)
    print("| Command | Small input | Command line | Python | Large input | Command line | Python |")
    print("|---|---|--:|--:|---|--:|--:|")
    for title, cells in rows.items():
        print(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
