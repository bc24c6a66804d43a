"""Chooses how a run's images become batches."""

from functools import partial

from msgspec.structs import replace

from tightbox.datasets import Split
from tightbox.spec import ModelSpec, Preprocessing
from tightbox.training.augmentation import PackedCrops
from tightbox.training.batches import Augment, Batches
from tightbox.training.recipe import Recipe
from tightbox.training.record import RunRecord
from tightbox.training.sources import Sources
from tightbox.training.tiles import TileBatches
from tightbox.training.whole_images import OrientedBatches, WholeImages, tested_short_side


def batches_for(split: Split, record: RunRecord, cache_bytes: int) -> Batches:
    spec, recipe, seed = record.spec, record.recipe, record.options.seed or 0
    augment_for = partial(_augment, recipe, spec.preprocessing)
    if spec.tile:
        return TileBatches(split, spec, recipe.least_visible, augment_for, seed, cache_bytes)
    multiple = spec.preprocessing.multiple
    if recipe.short_sides is None:
        return Batches(augment_for(Sources(split, spec, cache_bytes)), len(split), multiple, seed)
    assert recipe.batch
    sources = Sources(split, _storage(spec, split, recipe.short_sides[1]), cache_bytes, enlarge=False)
    return OrientedBatches(augment_for(sources), split.sizes, recipe.batch, multiple, seed)


def _augment(recipe: Recipe, preprocessing: Preprocessing, sources: Sources) -> Augment:
    return WholeImages(sources, recipe, preprocessing) if recipe.short_sides else PackedCrops(sources, recipe)


def _storage(spec: ModelSpec, split: Split, short_side: int) -> ModelSpec:
    """Whole images are kept no larger than their largest use, so that most are resized only once."""
    tested = spec.preprocessing
    factor = max(1, short_side / tested_short_side(split.sizes, tested))
    short = tested.short_side and round(tested.short_side * factor)
    return replace(spec, preprocessing=replace(tested, long_side=round(tested.long_side * factor), short_side=short))
