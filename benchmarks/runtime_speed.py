"""Time the tight models' exports against Ultralytics' YOLO26n, on ONNX Runtime and OpenVINO, in float32 and int8.

Both sides get the same square photos, input size, class count and threads, in turns. The peer runs on a bare session
of fixed size, with the least pre- and post-processing that works: that is faster than its own `predict`.
Exports are kept in OUT, and ours are made again when the model's file changes.
"""

import argparse
import statistics
import subprocess
import time
import zlib
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from msgspec.structs import replace

import tightbox
from tightbox.datasets import Dataset, evaluation_split
from tightbox.images import to_rgb
from tightbox.inference.exports.backend import PLAIN_RUNS
from tightbox.inference.exports.runtimes import require, thread_count
from tightbox.model_file import locate, read_spec

RUNTIMES = {"onnx": "ONNX Runtime", "xml": "OpenVINO"}
THRESHOLD = 0.25
CALIBRATION_IMAGES = 100  # of each split
Runner = tuple[Callable[[np.ndarray], Any], Callable[[np.ndarray], Any]]  # from a photo; from a canvas, bare


def peer_session(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    if path.suffix == ".xml":
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": str(thread_count())}
        request = require("openvino").Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda blob: request.infer([blob], share_inputs=True, share_outputs=True)[0]
    runtime = require("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda blob: session.run(None, {"images": blob})[0]


def peer_runner(path: Path, size: int) -> Runner:
    run, blob = peer_session(path), np.zeros((1, 3, size, size), np.float32)

    def predict(photo: np.ndarray) -> np.ndarray:
        for plane, channel in zip(blob[0], cv2.split(cv2.resize(photo, (size, size))), strict=True):
            np.multiply(channel, np.float32(1 / 255), out=plane)
        rows = run(blob)[0]
        return rows[:, rows[4:].max(0) > THRESHOLD]

    return predict, lambda _: run(blob)


def our_runner(path: Path, size: int) -> Runner:
    model = tightbox.load(path)
    model.spec = replace(model.spec, preprocessing=replace(model.spec.preprocessing, long_side=size))
    sizes = np.array([[size, size]])
    return lambda photo: model.predict(photo, THRESHOLD), lambda one: model.backend.run(one[None], sizes, THRESHOLD)


def our_export(model: str, out: Path, suffix: str, int8: Dataset | None) -> Path:
    path = out / f"{zlib.crc32(locate(model).read_bytes()):08x}-{'int8' if int8 else 'float32'}.{suffix}"
    if not path.exists():
        print(tightbox.export(model, path, int8=int8), flush=True)
    return path


def race(runners: dict[str, Runner], photos: list[np.ndarray], size: int, rounds: int) -> dict[str, list[float]]:
    """Each runner's milliseconds a photo, whole and bare: the median of the rounds' means."""
    inputs = photos, [cv2.resize(photo, (size, size)) for photo in photos]
    times: dict[str, tuple[list[float], list[float]]] = {name: ([], []) for name in runners}
    for whole, _ in runners.values():
        for _ in range(PLAIN_RUNS + 2):
            whole(photos[0])
    for _, way, name in product(range(rounds), range(2), runners):
        start = time.perf_counter()
        for picture in inputs[way]:
            runners[name][way](picture)
        times[name][way].append(1000 * (time.perf_counter() - start) / len(photos))
    return {name: [statistics.median(way) for way in ways] for name, ways in times.items()}


def centre_square(path: str) -> np.ndarray:
    photo = to_rgb(path)
    side = min(photo.shape[:2])
    top, left = ((length - side) // 2 for length in photo.shape[:2])
    return photo[top : top + side, left : left + side].copy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="A dataset with the models' classes: photos, and int8's calibration.")
    parser.add_argument("out", type=Path)
    parser.add_argument("--peer-python", required=True, help="A Python with ultralytics, onnxslim, openvino and nncf.")
    parser.add_argument("--models", nargs="+", default=["tight-s", "tight-n"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[384, 640])
    parser.add_argument("--formats", nargs="+", choices=RUNTIMES, default=list(RUNTIMES))
    parser.add_argument("--precisions", nargs="+", choices=["float32", "int8"], default=["float32", "int8"])
    parser.add_argument("--photos", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=5, help="0 only makes the exports.")
    args = parser.parse_args()

    dataset, (classes,) = tightbox.read_dataset(args.data), {len(read_spec(locate(m)).names) for m in args.models}
    dataset.splits.update({name: split[:CALIBRATION_IMAGES] for name, split in dataset.splits.items()})
    paths = evaluation_split(dataset)[1].paths[: args.photos]
    cases, peers = list(product(args.formats, args.precisions)), args.out / f"yolo26n-{classes}"
    peers.mkdir(parents=True, exist_ok=True)
    wanted = [peers / f"{size}-{precision}.{suffix}" for size in args.sizes for suffix, precision in cases]
    if missing := [path for path in wanted if not path.exists()]:
        script = Path(__file__).with_name("yolo_export.py")
        subprocess.run([args.peer_python, script, *missing, f"--classes={classes}", "--photos", *paths], check=True)
    ours = {
        (model, suffix, precision): our_export(model, args.out, suffix, dataset if precision == "int8" else None)
        for model, (suffix, precision) in product(args.models, cases)
    }
    if not args.rounds:
        return

    photos = [centre_square(path) for path in paths]
    print(
        "| Runtime | Size | Model | Boxes | ms | Times as fast | Session alone, ms | Times as fast |\n"
        + "|---" * 8
        + "|"
    )
    for (suffix, precision), size in product(cases, args.sizes):
        runners = {"YOLO26n": peer_runner(peers / f"{size}-{precision}.{suffix}", size)}
        runners |= {model: our_runner(ours[model, suffix, precision], size) for model in args.models}
        times = race(runners, photos, size, args.rounds)
        for name, own in times.items():
            boxes = "" if name == "YOLO26n" else f"{np.mean([len(runners[name][0](one)) for one in photos]):.1f}"
            cells = " | ".join(f"{ms:.1f} | {peer / ms:.2f}" for ms, peer in zip(own, times["YOLO26n"], strict=True))
            print(f"| {RUNTIMES[suffix]}, {precision} | {size} | {name} | {boxes} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
