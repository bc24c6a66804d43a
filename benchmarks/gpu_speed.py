"""Time prediction and training against torchvision's RetinaNet and Faster R-CNN on one GPU.

python benchmarks/gpu_speed.py

Both sides have ResNet-50, 80 classes, the same image and boxes, and random weights that let the same number of
candidates pass. Prediction is from arrays on the host to detections on the host. torchvision is timed in each of its
useful settings, and its best one counts. Nothing is downloaded.
"""

import argparse
import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops.feature_pyramid_network import LastLevelP6P7
from workloads import CLASSES, THRESHOLD, calibrate, still_recipe, training_batch, untrained

from tightbox.inference import Model
from tightbox.inference.model import GPU_BATCH_PIXELS
from tightbox.models import gpu
from tightbox.models.backend import TorchBackend
from tightbox.training.drawn_shapes import draw_scene
from tightbox.training.trainer import Trainer

PEERS, TIGHT = ("retinanet", "faster-rcnn"), ("tight-n", "tight-s", "tight-l")
SETTINGS = {"autocast, channels-last": (True, True), "autocast": (True, False), "TF32": (False, False)}


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.device = options, torch.device(options.device)
        self.ours, self.peer = cache(self._ours), cache(self._peer)

    def image(self, name: str) -> np.ndarray:
        size = (self.options.tight_size,) * 2 if name in TIGHT else self.options.size
        return np.array(draw_scene(np.random.default_rng(0))[0].resize(size, Image.Resampling.BILINEAR))

    def _ours(self, name: str) -> tuple:
        return untrained(name, self.image(name), self.device)

    def _peer(self, name: str) -> nn.Module:
        torch.manual_seed(0)
        # BatchNorm with fixed statistics is one kernel, and so quicker than torchvision's own frozen kind.
        backbone = partial(resnet_fpn_backbone, backbone_name="resnet50", weights=None, norm_layer=nn.BatchNorm2d)
        sizes = {"min_size": min(self.options.size), "max_size": max(self.options.size)}
        if name == "retinanet":
            pyramid = backbone(returned_layers=[2, 3, 4], extra_blocks=LastLevelP6P7(2048, 256))
            model = detection.RetinaNet(pyramid, CLASSES, detections_per_img=100, **sizes)
            layer = model.head.classification_head.cls_logits
        else:
            model = detection.FasterRCNN(backbone(), CLASSES + 1, rpn_post_nms_top_n_train=1000, **sizes)
            layer = model.roi_heads.box_predictor.cls_score
        model.to(self.device).eval()
        calibrate(model, [layer], lambda: model(self.upload([self.image(name)])), background=0)
        return model

    def upload(self, images: list) -> list[torch.Tensor]:
        return [torch.as_tensor(image).to(self.device).permute(2, 0, 1) / 255 for image in images]

    def milliseconds(self, work: Callable[[], object]) -> float:
        """The median of at least three runs, after two that plan and record."""
        times: list[float] = []
        while len(times) < 5 or sum(times[2:]) < self.options.least_seconds:
            start = time.perf_counter()
            work()
            if self.device.type == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return statistics.median(times[2:]) * 1000

    def best_setting(self, model: nn.Module, work: Callable[[bool], object], settings: list[str]) -> tuple[float, str]:
        def timed(setting: str) -> float:
            half, last = SETTINGS[setting]
            model.to(memory_format=torch.channels_last if last else torch.contiguous_format)
            return self.milliseconds(partial(work, half and self.device.type == "cuda"))

        return min((timed(setting), setting) for setting in settings)

    def predict(self, name: str, count: int, float32: bool = False) -> str:
        (network, spec), images = self.ours(name), [self.image(name)] * count
        model = Model(TorchBackend(network, self.device, float32), spec, GPU_BATCH_PIXELS)
        ours = self.milliseconds(lambda: model.predict(images if count > 1 else images[0], THRESHOLD))
        boxes, theirs = str(len(model.predict(images[0], THRESHOLD))), None
        if name in PEERS and not float32:
            peer = self.peer(name).eval()

            @torch.inference_mode()
            def work(half: bool) -> list:
                with torch.autocast(self.device.type, torch.float16, half):
                    return [[field.cpu() for field in found.values()] for found in peer(self.upload(images))]

            theirs = self.best_setting(peer, work, list(SETTINGS)[: 3 if count == 1 else 2])
            boxes += f" / {len(work(self.device.type == 'cuda')[0][0])}"
        return row(name, f"predict {count}" + ", float32" * float32, ours, theirs, boxes)

    def train(self, name: str, count: int) -> str:
        (network, spec), batch, theirs = self.ours(name), training_batch(self.image(name), count), None
        trainer = Trainer(network, still_recipe(spec), count, self.device)
        ours = self.milliseconds(lambda: trainer.step(batch, 0.5))
        assert not trainer.faults, "skipped steps do less work"
        if name in PEERS:
            peer, images = self.peer(name).train(), [self.image(name)] * count
            for norm in peer.modules():
                norm.train(not isinstance(norm, nn.BatchNorm2d))
            optimizer = torch.optim.SGD([p for p in peer.parameters() if p.requires_grad], 1e-7, 0.9, weight_decay=1e-4)
            boxes, labels = batch.targets.boxes[0].to(self.device), batch.targets.labels[0].to(self.device) + 1

            def step(half: bool) -> None:
                with torch.autocast(self.device.type, torch.bfloat16, half):
                    losses = peer(self.upload(images), [{"boxes": boxes, "labels": labels}] * count)
                sum(losses.values()).backward()
                optimizer.step()
                optimizer.zero_grad()

            theirs = self.best_setting(peer, step, list(SETTINGS)[:2])
        return row(name, f"train {count}", ours, theirs, "")

    def rows(self) -> Iterator[partial[str]]:
        """The most telling first."""
        batch = self.options.batch
        yield from (partial(self.predict, name, 1) for name in PEERS)
        yield from (partial(self.train, name, batch) for name in PEERS)
        yield from (partial(self.predict, name, 1) for name in TIGHT)
        yield from (partial(self.predict, name, batch) for name in PEERS)
        yield from (partial(work, name, 2 * batch) for work, name in product((self.predict, self.train), TIGHT))
        yield from (partial(self.predict, name, 1, True) for name in PEERS)


def row(name: str, work: str, ours: float, theirs: tuple[float, str] | None, boxes: str) -> str:
    peer = f"{theirs[0]:.1f} ({theirs[1]}) | {theirs[0] / ours:.2f}x" if theirs else " | "
    return f"| {name} | {work} | {ours:.1f} | {peer} | {boxes} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", type=int, nargs=2, default=(1333, 800), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--tight-size", type=int, default=640)
    parser.add_argument("--batch", type=int, default=6, help="images in a batch; the tight models take twice as many")
    parser.add_argument("--least-seconds", type=float, default=0.25, help="for each timing")
    parser.add_argument("--stop-after", type=float, default=float("inf"), help="start no row after so many seconds")
    options, began = parser.parse_args(), time.monotonic()
    gpu.PLAIN_RUNS = 0  # the steady state is what is timed
    print(torch.cuda.get_device_name() if options.device == "cuda" else options.device, "torch", torch.__version__)
    print("| Model | Work, images | Ours, ms | torchvision, ms | Ratio | Boxes |\n|---|---|---|---|---|---|")
    failures = 0
    for measure in Bench(options).rows():
        try:
            is_late = time.monotonic() - began > options.stop_after
            print(f"Out of time: {measure.func.__name__} {measure.args}" if is_late else measure(), flush=True)
        except Exception:
            failures += 1
            traceback.print_exc(limit=-6)
    print(f"{time.monotonic() - began:.0f} s")
    raise SystemExit(failures)


if __name__ == "__main__":
    main()
