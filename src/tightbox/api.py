"""The Python functions behind the commands. torch is imported only once a model needs it."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from tightbox.datasets import Dataset, evaluation_split, read_dataset
from tightbox.errors import TightboxError
from tightbox.evaluation import Goal, Metrics, Outcome, choose_thresholds, score_file, score_model
from tightbox.evaluation.operating_point import editable_model
from tightbox.evaluation.results import read_results
from tightbox.explaining import BucketWatch, Explanation, check_picture_path, explain_image
from tightbox.images import ImageSource, to_rgb
from tightbox.inference import Model
from tightbox.inference.drawings import without_drawings
from tightbox.inference.exports.backend import load_export
from tightbox.inference.files import Progress, Report, check_format_fits, choose_format, predict_files
from tightbox.inference.frames import check_stride
from tightbox.inference.model import CPU_BATCH_PIXELS, GPU_BATCH_PIXELS
from tightbox.inference.sources import find_sources
from tightbox.model_file import is_export, locate, read_spec
from tightbox.quick_imports import collector_paused

AnyPath = str | os.PathLike[str]


def load(source: AnyPath | None = None, *, device: str | None = None, float32: bool = False) -> Model:
    """Load a model file, an export, a run's folder or a bundled model by name; by default, the bundled `tight-s`.

    `hf://user/repo[@revision][/file]` names one on the Hugging Face Hub.
    `device` is `cpu`, `cuda`, `cuda:1`, `mps` or the like; by default, the best one at hand.
    A CUDA GPU computes features in half precision, unless `float32` asks for the CPU's results.
    """
    path = locate(source)
    if is_export(path):
        return load_export(path, device)
    read_spec(path)  # refuse a wrong file before the seconds that importing torch takes

    with collector_paused():
        from tightbox.models.backend import TorchBackend
        from tightbox.models.devices import choose_device
        from tightbox.models.saving import load_network

    chosen = choose_device(device)
    network, spec = load_network(path)
    batch_pixels = CPU_BATCH_PIXELS if chosen.type == "cpu" else GPU_BATCH_PIXELS
    return Model(TorchBackend(network, chosen, float32), spec, batch_pixels)


def predict(
    model: Model | AnyPath,
    sources: AnyPath | Iterable[AnyPath],
    *,
    out: AnyPath | None = None,
    format: str | None = None,
    ids: AnyPath | None = None,
    draw: AnyPath | None = None,
    threshold: float | None = None,
    tile: bool | int | None = None,
    tta: bool = False,
    videos: bool = False,
    stride: int = 1,
    device: str | None = None,
    float32: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Write what a model finds in images, videos, folders and patterns to `out`, or to standard output.

    `format` is json, csv, coco, yolo or yolo-scores; by default it follows the name of `out`. `ids` names a
    dataset or COCO file, and gives COCO results with its image and category ids. `draw` is a folder for drawings.
    `videos` takes the videos of a folder that has images too. `stride` looks at one frame in so many.
    An unreadable file does not stop the others; the report lists it. See `Model.predict` for the other options.
    """
    out, ids, draw = _path(out), _path(ids), _path(draw)
    format = choose_format(out, format, has_ids=ids is not None)
    check_stride(stride)
    files = find_sources([sources] if isinstance(sources, str | os.PathLike) else sources, videos)
    check_format_fits(format, files)
    return predict_files(
        model if isinstance(model, Model) else load(model, device=device, float32=float32),
        without_drawings(files, draw) if draw else files,
        format=format,
        out=out,
        ids=ids,
        draw=draw,
        threshold=threshold,
        tile=tile,
        tta=tta,
        stride=stride,
        progress=progress,
    )


def evaluate(
    model: Model | AnyPath,
    data: Dataset | AnyPath,
    *,
    split: str | None = None,
    report: AnyPath | None = None,
    recall: float | None = None,
    precision: float | None = None,
    threshold: float | Literal["model"] | None = None,
    by_class: bool = False,
    save_thresholds: bool = False,
    group: str | None = None,
    tile: bool | int | None = None,
    tta: bool = False,
    max_detections: int | None = None,
    save_results: AnyPath | None = None,
    format: str | None = None,
    images: AnyPath | None = None,
    voc_origin: int = 0,
    device: str | None = None,
    float32: bool = False,
    progress: Progress | None = None,
) -> Metrics:
    """Score a model, or a COCO results file (`.json`), on one split of a dataset.

    `split` is by default the one that training validates on. `group` cuts a hold-out, by default as the model's was.
    `max_detections` fixes how many detections of a class are scored in an image. `save_results` keeps a model's
    detections as COCO results. `format`, `images` and `voc_origin` are those of `read_dataset`.

    Side errors and false alarms are measured at the threshold with the best F1, or at one chosen for a required
    `recall` or `precision` (0 to 1), or at a given `threshold`; "model" is the model's own. `by_class` chooses one
    for each class, and `save_thresholds` writes them into the model's file. `report` is an HTML file to write.
    """
    goal, page = Goal(recall, precision, threshold, by_class), _path(report)
    results = _results_file(model, needs_model=bool(tile or tta or save_results or threshold == "model"))
    model_file = _file_for_thresholds(model) if save_thresholds else None
    if page:
        from tightbox.pages import check_page_path

        check_page_path(page)
    read = partial(read_dataset, format=format, images=images, voc_origin=voc_origin)
    dataset = data if isinstance(data, Dataset) else _read_to_score(partial(read, data), split)
    loaded = watch = None
    if results:
        split, samples = evaluation_split(
            dataset, split, group=group, covered=lambda whole: read_results(results, dataset, whole).images
        )
        scored = score_file(results, dataset, samples, max_detections)
    else:
        loaded = model if isinstance(model, Model) else load(model, device=device, float32=float32)
        # A hold-out cut by another grouping than training's would hold images that the model has learnt.
        split, samples = evaluation_split(dataset, split, group=group or loaded.spec.hold_out_group)
        watch = BucketWatch(loaded, samples, tile) if page else None
        scored = score_model(
            watch.model if watch else loaded,
            dataset,
            samples,
            tile=tile,
            tta=tta,
            max_detections=max_detections,
            save_results=_path(save_results),
            progress=progress,
        )
    outcome = Outcome.at(scored, choose_thresholds(scored, goal, loaded.spec if loaded else None))
    if page:
        from tightbox.evaluation.report import Subject, write_report

        study = watch.study() if watch else None
        write_report(page, outcome, Subject.of(model, loaded, data, split, tile, tta), study)
    if model_file:
        outcome.thresholds.save(model_file)
    return outcome.metrics()


def _results_file(model: Model | AnyPath, needs_model: bool) -> Path | None:
    results = None if isinstance(model, Model) or Path(model).suffix.lower() != ".json" else _path(model)
    if results and not results.is_file():
        raise TightboxError(f"There is no results file at {results}. Check the path.")
    if results and needs_model:
        raise TightboxError(
            f"{results} holds results. "
            "Tiling, multi-scale testing, saving results and a model's own thresholds need a model."
        )
    return results


def _file_for_thresholds(model: Model | AnyPath) -> Path:
    if isinstance(model, Model):
        raise TightboxError("A loaded model has no file. Give its path, or call metrics.thresholds.save(path).")
    return editable_model(model)


def explain(
    model: Model | AnyPath,
    image: ImageSource,
    *,
    out: AnyPath | None = None,
    boxes: Sequence[int] | None = None,
    threshold: float | None = None,
    tile: bool | int | None = None,
    device: str | None = None,
) -> Explanation:
    """Predict on one image, and keep the scores of SABL's buckets and BVR's keys that placed each box.

    `out` is a PNG file for a picture of them, with close-ups of `boxes` (counted from 0; by default the best four).
    """
    if picture := _path(out):
        check_picture_path(picture)
    pixels = to_rgb(image)
    explanation = explain_image(
        model if isinstance(model, Model) else load(model, device=device), pixels, threshold, tile
    )
    if picture:
        explanation.save(picture, boxes)
    return explanation


def _read_to_score(read: Callable[..., Dataset], split: str | None) -> Dataset:
    """Open the training images, which are most of a dataset, only if they are needed."""
    dataset = read(splits=[split] if split else ["val", "test"])
    is_enough = split or "train" in dataset.splits or any(len(part.objects) for part in dataset.splits.values())
    return dataset if is_enough else read()


def _path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path).expanduser()
