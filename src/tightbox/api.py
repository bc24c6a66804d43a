"""The Python functions behind the commands. torch is imported only once a model needs it."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from tightbox.datasets import Dataset, evaluation_split, read_dataset
from tightbox.errors import TightboxError
from tightbox.evaluation import Metrics, evaluate_file, evaluate_model
from tightbox.evaluation.results import read_results
from tightbox.inference import Model
from tightbox.inference.drawings import without_drawings
from tightbox.inference.files import Progress, Report, check_format_fits, choose_format, predict_files
from tightbox.inference.frames import check_stride
from tightbox.inference.model import CPU_BATCH_PIXELS, GPU_BATCH_PIXELS
from tightbox.inference.sources import find_sources
from tightbox.model_file import locate, read_spec
from tightbox.quick_imports import collector_paused

AnyPath = str | os.PathLike[str]


def load(source: AnyPath | None = None, *, device: str | None = None) -> Model:
    """Load a model file, a run's folder or a bundled model by name; with no argument, the default bundled model.

    `device` is `cpu`, `cuda`, `cuda:1`, `mps` or the like; by default, the best one at hand.
    """
    path = locate(source)
    read_spec(path)  # refuse a wrong file before the seconds that importing torch takes

    with collector_paused():
        from tightbox.models.backend import TorchBackend
        from tightbox.models.devices import choose_device
        from tightbox.models.saving import load_network

    chosen = choose_device(device)
    network, spec = load_network(path)
    return Model(TorchBackend(network, chosen), spec, CPU_BATCH_PIXELS if chosen.type == "cpu" else GPU_BATCH_PIXELS)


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
        model if isinstance(model, Model) else load(model, device=device),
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
    group: str | None = None,
    tile: bool | int | None = None,
    tta: bool = False,
    max_detections: int | None = None,
    save_results: AnyPath | None = None,
    format: str | None = None,
    images: AnyPath | None = None,
    voc_origin: int = 0,
    device: str | None = None,
    progress: Progress | None = None,
) -> Metrics:
    """Score a model, or a COCO results file (`.json`), on one split of a dataset.

    `split` is by default the one that training validates on. `group` cuts a hold-out, by default as the model's was.
    `max_detections` fixes how many detections of a class are scored in an image. `save_results` keeps a model's
    detections as COCO results. `format`, `images` and `voc_origin` are those of `read_dataset`.
    """
    results = None if isinstance(model, Model) or Path(model).suffix.lower() != ".json" else _path(model)
    if results and not results.is_file():
        raise TightboxError(f"There is no results file at {results}. Check the path.")
    if results and (tile or tta or save_results):
        raise TightboxError(f"{results} holds results. Tiling, multi-scale testing and saving results need a model.")
    if isinstance(data, Dataset):
        dataset = data
    else:
        dataset = _read_to_score(
            partial(read_dataset, data, format=format, images=images, voc_origin=voc_origin), split
        )
    if results:
        _, samples = evaluation_split(
            dataset, split, group=group, covered=lambda whole: read_results(results, dataset, whole).images
        )
        return evaluate_file(results, dataset, samples, max_detections)
    model = model if isinstance(model, Model) else load(model, device=device)
    # A hold-out cut by another grouping than training's would hold images that the model has learnt.
    _, samples = evaluation_split(dataset, split, group=group or model.spec.hold_out_group)
    return evaluate_model(
        model,
        dataset,
        samples,
        tile=tile,
        tta=tta,
        max_detections=max_detections,
        save_results=_path(save_results),
        progress=progress,
    )


def _read_to_score(read: Callable[..., Dataset], split: str | None) -> Dataset:
    """Open the training images, which are most of a dataset, only if they are needed."""
    dataset = read(splits=[split] if split else ["val", "test"])
    is_enough = split or "train" in dataset.splits or any(len(part.objects) for part in dataset.splits.values())
    return dataset if is_enough else read()


def _path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path).expanduser()
