"""`tightbox.train`."""

import os
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tightbox.datasets import Dataset
    from tightbox.training.job import Run

AnyPath = str | os.PathLike[str]


def train(
    data: "Dataset | AnyPath",
    out: AnyPath,
    *,
    model: str | None = None,
    backbone: str | None = None,
    size: int | None = None,
    tile: bool | int | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    patience: int | None = None,
    batch: int | None = None,
    start: AnyPath | None = None,
    seed: int | None = None,
    validate: bool = True,
    group: str | None = None,
    recipe: str | None = None,
    settings: Mapping[str, object] | None = None,
    format: str | None = None,
    images: AnyPath | None = None,
    voc_origin: int = 0,
    device: str | None = None,
    devices: int | None = None,
    accumulate: int | None = None,
    precision: str | None = None,
    compile: bool = False,
    workers: int | None = None,
    cache_gb: float = 1.0,
    checkpoint_minutes: float = 5.0,
    tensorboard: bool = False,
    callback: Callable[[dict[str, Any]], object] | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> "Run":
    """Train a detector on `data` and save it as `out/model.safetensors`.

    Ctrl-C and SIGTERM save a checkpoint and a model, and then raise KeyboardInterrupt and SystemExit.

    Args:
        model: A name from `tightbox models`; by default tight-s, or whatever `start` is.
        backbone: A timm model to use in place of the model's own.
        size: The long side that images are scaled to; by default, chosen from the sizes of the objects.
        tile: True learns from tiles at the images' own resolution; a number is a tile's side in their pixels.
        epochs: Passes over the data. With neither this nor `minutes`, chosen from the dataset's size.
        minutes: Wall-clock time from this call to the saved model.
        patience: Stop after this many epochs without a better validation AP, and keep the best weights.
        batch: Images in a step, over all devices.
        start: A model to fine-tune, "backbone" for the pretrained backbone alone, or "nothing".
        seed: Seeds the weights, the order and the augmentation; by default 0.
        validate: False never looks at the validation split and cuts no hold-out.
        group: What a hold-out keeps together: "folder", or a regular expression for file names.
        recipe: One of the papers' schedules.
        settings: Options of the architecture or the recipe, as `--set` takes them.
        format, images, voc_origin: Those of `read_dataset`.
        device: cpu, cuda, cuda:1, mps or the like; by default, the best one at hand.
        devices: Processes to share the work, with a GPU each if there are GPUs.
        accumulate: Take each device's part of a batch in this many passes, to save memory.
        precision: fp32, bf16, fp16 or auto, which is half precision on a GPU.
        compile: Run the backbone and the pyramid through `torch.compile`.
        workers: Processes that load images for each device; 0 uses threads.
        cache_gb: Memory for decoded images, on each machine.
        checkpoint_minutes: The longest time between two checkpoints.
        tensorboard: Also log to `out/tensorboard`.
        callback: Called with each record of `out/metrics.jsonl`, in the first process only.
        resume: Go on with the run in `out`, or start one if there is none. Options left out are the run's own.
        overwrite: Replace a run that is already in `out`.
    """
    arguments, began = dict(locals()), time.monotonic()

    from tightbox.training.launch import launch  # importing counts toward `minutes` too

    return launch(data, out, arguments, callback, began)
