"""What every detector of the papers is: a backbone, a feature pyramid and a head."""

from torch import Tensor

from tightbox.models.dense import DenseHead
from tightbox.models.two_stage import TwoStageHead
from tightbox.nn.backbone import Backbone
from tightbox.nn.detector import Detector, Normalize, Predictions, Targets
from tightbox.nn.pyramid import FeaturePyramid
from tightbox.nn.suppression import suppress
from tightbox.nn.tracing import lowest_useful_score


class PyramidDetector(Detector):
    def __init__(
        self,
        normalize: Normalize,
        backbone: Backbone,
        pyramid: FeaturePyramid,
        head: DenseHead | TwoStageHead,
        score_floor: float,
        nms_iou: float,
        max_detections: int,
    ) -> None:
        super().__init__()
        self.normalize, self.backbone, self.pyramid, self.head = normalize, backbone, pyramid, head
        self.score_floor, self.nms_iou, self.max_detections = score_floor, nms_iou, max_detections

    def levels(self, images: Tensor, sizes: Tensor) -> list[Tensor]:
        return self.pyramid(self.backbone(self.normalize(images, sizes)))

    def forward(self, images: Tensor, sizes: Tensor, threshold: float = 0.0) -> Predictions:
        candidates = self.head(self.levels(images, sizes), sizes, lowest_useful_score(self.score_floor, threshold))
        return suppress(candidates, 0.0, self.nms_iou, self.max_detections)

    def losses(self, images: Tensor, sizes: Tensor, targets: Targets) -> dict[str, Tensor]:
        return self.head.losses(self.levels(images, sizes), sizes, targets)

    def class_parameters(self) -> list[str]:
        return [f"head.{name}" for name in self.head.class_parameters()]
