"""`tightbox.refine`."""

from dataclasses import replace
from pathlib import Path

from tightbox.api import AnyPath, load
from tightbox.datasets.converting import filled_whole, image_folders, require_free
from tightbox.datasets.draft import Draft
from tightbox.datasets.reading import open_tree, read_into, require_sound_labels
from tightbox.datasets.recognition import find_label_files
from tightbox.datasets.splitting import split_named
from tightbox.datasets.writing import WRITERS
from tightbox.errors import TightboxError
from tightbox.images import find_images
from tightbox.inference import Model
from tightbox.inference.files import Progress
from tightbox.inference.refining import check_refining
from tightbox.refining.labels import ConvertedLabels, EditedLabels
from tightbox.refining.results import EditedResults
from tightbox.refining.review import write_review
from tightbox.refining.tightening import Refinement, summarize, tighten

PAGE = "review.html"


def refine(
    data: AnyPath,
    out: AnyPath,
    *,
    model: Model | AnyPath | None = None,
    results: AnyPath | None = None,
    margin: float = 0.0,
    split: str | None = None,
    copy_images: bool = True,
    format: str | None = None,
    images: AnyPath | None = None,
    voc_origin: int = 0,
    device: str | None = None,
    progress: Progress | None = None,
) -> Refinement:
    """Write a dataset with tighter boxes, and `review.html`, to the new or empty folder `out`.

    COCO, YOLO and VOC keep their format, layout and other fields. The other formats become COCO, without their
    attributes and outlines. The boxes of an image that cannot be read stay as they are, and the result lists it.

    Args:
        model: A `tight` model; by default the bundled one.
        results: COCO results to tighten in place of the labels. `data` is then their dataset or their images' folder.
        margin: Pads every side: by a share of the box if it is under 1, else by pixels.
        split: The only split to tighten. For `results` it is the one that they are of, by default val or else test.
        copy_images: False writes only the labels.
        format, images, voc_origin: Those of `read_dataset`.
    """
    folder, draft = Path(out).expanduser(), Draft(open_tree(data, images), voc_origin)
    require_free(folder, [Path(data).expanduser()])
    source = (
        _labels(draft, data, format, split, folder)
        if results is None
        else _results(Path(results).expanduser(), draft, data, format, split, folder)
    )
    model = model if isinstance(model, Model) else load(model, device=device)
    check_refining(model.spec, margin)
    with filled_whole(folder):
        outcomes, failures = tighten(model, source.groups, margin, progress)
        path = source.write(outcomes, folder, copy_images)
        refinement = summarize(outcomes, source.left_alone, failures, path, folder / PAGE)
        write_review(refinement, outcomes, Path(results or data).resolve().name, model.spec.name, margin)
    return refinement


def _labels(
    draft: Draft, data: AnyPath, format: str | None, split: str | None, out: Path
) -> EditedLabels | ConvertedLabels:
    dataset = read_into(draft, data, format)
    require_sound_labels(dataset, dataset.splits)
    label_folders = {Path(entry.source).parent for entry in draft.entries if entry.source != draft.tree.main_file}
    require_free(out, image_folders(dataset) | (label_folders - set(dataset.root.parents)))
    splits = [split_named(dataset, split)[0]] if split else list(dataset.splits)
    return EditedLabels(draft, dataset, splits) if dataset.format in WRITERS else ConvertedLabels(dataset, splits)


def _results(
    path: Path, draft: Draft, data: AnyPath, format: str | None, split: str | None, out: Path
) -> EditedResults:
    if not path.is_file():
        raise TightboxError(f"There is no results file at {path}. Check the path.")
    if (
        draft.tree.main_file is None
        and not find_label_files(draft.tree)[0]
        and (images := find_images(draft.tree.root))
    ):
        return EditedResults(path, images)
    dataset = read_into(draft, data, format, [split] if split else ["val", "test"])
    require_free(out, image_folders(dataset))
    return EditedResults(path, replace(dataset, splits=dict([split_named(dataset, split)])) if split else dataset)
