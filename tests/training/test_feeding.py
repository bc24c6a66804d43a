"""Tiles, whole images and the papers' schedules."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from tightbox import read_dataset
from tightbox.training import tiles
from tightbox.training.batches import Request, load
from tightbox.training.cache import ImageCache
from tightbox.training.feeding import batches_for
from tightbox.training.optimizers import rate_factor
from tightbox.training.options import Options
from tightbox.training.plan import default_passes, make_plan

CPU = torch.device("cpu")


def white_on_black(folder, images):
    """A dataset from each image's (width, height) and xyxy boxes."""
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "white"}]}
    for number, ((width, height), boxes) in enumerate(images, start=1):
        pixels = np.zeros((height, width), np.uint8)
        for left, top, right, bottom in boxes:
            pixels[top:bottom, left:right] = 255
            box = {"image_id": number, "category_id": 1, "bbox": [left, top, right - left, bottom - top]}
            coco["annotations"].append({"id": len(coco["annotations"]) + 1, **box})
        Image.fromarray(pixels).save(folder / f"{number}.png")
        coco["images"].append({"id": number, "file_name": f"{number}.png", "width": width, "height": height})
    (folder / "annotations.json").write_text(json.dumps(coco))
    return read_dataset(folder)


def planned(dataset, cache_bytes=2**28, **options):
    (split,) = dataset.splits.values()
    record = make_plan(Options(**{"start": "backbone", **options}), dataset, split, CPU)
    return record, batches_for(split, record, cache_bytes)


def assert_boxes_hold_the_white(batch):
    for image, boxes, valid, crowd in zip(batch.images, batch.targets.boxes, *batch.targets[2:4], strict=True):
        unexplained = image[..., 0] > 200
        for left, top, right, bottom in boxes[valid | crowd].tolist():
            unexplained[max(0, int(top) - 1) : int(bottom) + 2, max(0, int(left) - 1) : int(right) + 2] = False
        assert not unexplained.any()
        for left, top, right, bottom in boxes[valid].round().int().tolist():
            assert image[top:bottom, left:right].float().mean() > 200


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    corners = np.random.default_rng(0).integers(0, 380, (12, 3, 2)).tolist()
    images = [((500, 400), [(x, y, x + 12, y + 12) for x, y in spots]) for spots in corners]
    return white_on_black(tmp_path_factory.mktemp("large"), [*images, ((50, 40), []), ((500, 400), [])])


@pytest.fixture
def small_pools(monkeypatch):
    monkeypatch.setattr(tiles, "POOL_BYTES", 2**20)


def test_tiles_cover_every_pixel_at_its_own_resolution(large):
    record, batches = planned(large, tile=True, size=64)
    tiling = batches.tiling
    covered = [np.zeros(size, bool) for size in tiling.split.sizes]
    for bundle, image in enumerate(tiling.owners):
        assert len(tiling.views(bundle)) == tiling.counts[bundle]
        for (left, top, right, bottom), size in tiling.views(bundle):
            covered[image][top:bottom, left:right] |= size == (bottom - top, right - left)
    assert record.spec.tile == 64 and all(image.all() for image in covered)
    assert batches.images * 64**2 >= tiling.split.sizes.prod(1).sum()


def test_an_epoch_of_tiles_decodes_little_and_shows_objects_and_background(large, small_pools, monkeypatch):
    reads, read_image = Counter(), tiles.read_image
    monkeypatch.setattr(tiles, "read_image", lambda path: reads.update([path]) or read_image(path))
    _, batches = planned(large, cache_bytes=0, tile=True, size=64, settings={"color": "0"})
    batch = batches[Request(range(batches.images), calm=False)]
    assert len(batches.cache.held) < len(batches.tiling.counts) / 3
    assert reads.total() == len(batches.tiling.counts) < batches.images / 20
    assert 0.3 < batch.targets.valid.any(1).float().mean() < 0.9
    assert_boxes_hold_the_white(batch)


def test_tiles_do_not_depend_on_the_cache_or_the_workers(large, small_pools):
    requests = [Request(range(start, start + 3), False) for start in range(0, 1500, 50)]
    ample, scarce = (planned(large, limit, tile=True, size=64)[1] for limit in (2**28, 0))
    for one, other in zip(load(ample, requests, 0), load(scarce, requests, 2), strict=True):
        assert torch.equal(one.images, other.images) and torch.equal(one.targets.boxes, other.targets.boxes)


def test_an_object_larger_than_a_tile_is_learnt_in_pieces_and_whole(tmp_path):
    dataset = white_on_black(tmp_path, [((256, 128), [(8, 20, 248, 30), (100, 100, 104, 104)])])
    *parts, overview = planned(dataset, tile=True, size=64)[1].tiling.tiles(0)
    assert parts[1].objects.boxes.tolist() == [[0, 20, 64, 30]] and not parts[1].objects.crowd.any()
    assert overview.objects.boxes[0].tolist() == [2, 5, 62, 7.5]
    assert overview.objects.crowd.tolist() == [False, True]


def test_a_model_has_room_for_the_fullest_image_or_tile(tmp_path):
    boxes = [(x, y, x + 8, y + 8) for x in range(0, 400, 16) for y in range(0, 320, 16)]
    dataset = white_on_black(tmp_path, [((400, 320), boxes)])
    whole, batches = planned(dataset, size=400, settings={"mosaic": "0", "least_zoom": "1", "most_zoom": "1"})
    assert whole.spec.architecture.max_detections >= 500
    assert batches[Request(range(1), False)].targets.valid.sum() == 500
    assert planned(dataset, size=64, tile=True)[0].spec.architecture.max_detections == 100


def test_the_image_cache_keeps_to_its_limit():
    reads = []
    cache = ImageCache(lambda index: reads.append(index) or np.full((2, 2, 3), index, np.uint8), np.full((5, 2), 2), 30)
    assert [int(cache[index].max()) for index in [0, 1, 4, 0, 1, 4]] == [0, 1, 4, 0, 1, 4]
    assert reads == [0, 1, 4, 4] and cache.pixels.nbytes <= 30


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    sizes = [(160, 120)] * 5 + [(120, 160)] * 3 + [(300, 100)]
    return white_on_black(tmp_path_factory.mktemp("mixed"), [(size, [(10, 20, 50, 80)]) for size in sizes])


def test_whole_images_come_in_batches_of_one_orientation(mixed):
    _, batches = planned(mixed, model="retinanet", recipe="coco-2x-ms", batch=2)
    assert batches.images == 10 and set(batches.shuffle(0)) == set(range(9))
    assert batches.shuffle(0).tolist() != batches.shuffle(1).tolist()
    short_sides, mirrored = set(), set()
    for start in range(0, 20, 2):
        batch = batches[Request(range(start, start + 2), False)]
        assert len({height > width for height, width in batch.sizes.tolist()}) == 1
        for size, (box,) in zip(batch.sizes.tolist(), batch.targets.boxes, strict=True):
            assert size == [444, 1333] or 640 <= min(size) <= 800
            short_sides.add(min(size))
            mirrored.add(bool(box[0] > size[1] / 2))
    assert_boxes_hold_the_white(batch)
    assert len(short_sides) > 10 and mirrored == {True, False}


@pytest.mark.parametrize(
    ("model", "name", "rate", "epochs", "drops", "short_sides"),
    [
        ("retinanet", "coco-1x", 0.01, 12, (8, 11), (800, 800)),
        ("retinanet-sabl", "coco-1.5x-ms", 0.01, 18, (12, 16), (640, 800)),
        ("cascade-rcnn", "coco-2x-ms", 0.02, 24, (16, 22), (640, 800)),
        ("relationnet++", None, 0.01, 20, (16, 19), (400, 1200)),
    ],
)
def test_the_papers_schedules(mixed, model, name, rate, epochs, drops, short_sides):
    record, _ = planned(mixed, model=model, recipe=name)
    recipe, steps = record.recipe, 7330 * epochs
    assert (recipe.optimizer, recipe.rate, recipe.batch, recipe.weight_decay) == ("sgd", rate, 16, 1e-4)
    assert (recipe.epochs, recipe.short_sides, recipe.clip_norm, recipe.average) == (epochs, short_sides, 0, False)
    assert (recipe.frozen_stride, recipe.frozen_norms, recipe.backbone_rate) == (4, "backbone", 1)
    first, second = (7330 * drop for drop in drops)
    expected = {0: 0.001, 250: 0.5005, 500: 1, first - 1: 1, first: 0.1, second - 1: 0.1, second: 0.01}
    assert {step: rate_factor(recipe, step, step / steps) for step in expected} == pytest.approx(expected)
    assert default_passes(record, 1, CPU) >= 8 and default_passes(record, 16, CPU) == 1


@pytest.mark.parametrize(
    ("settings", "growth"), [({}, 0.4), ({"most_zoom": "1.1"}, 0), ({"color": "0.2", "growth": "0.3"}, 0.3)]
)
def test_a_range_that_the_user_gave_grows_only_if_they_ask(mixed, settings, growth):
    assert planned(mixed, settings=settings)[0].recipe.growth == growth
