"""Draw a scene, loosen its boxes, and picture what the bundled model makes of them."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from drawn_objects import draw_scene
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import tightbox

LOOSENESS = 0.15  # of the box, on each side


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=5010, help="the start weights learnt from those under 2000")
    args = parser.parse_args()
    random = np.random.default_rng(args.seed)
    with TemporaryDirectory() as folder:
        texture = Path(folder) / "texture.png"
        cv2.imwrite(str(texture), cv2.GaussianBlur(random.integers(0, 256, (200, 200, 3), np.uint8), (0, 0), 1.2))
        scene = draw_scene(args.seed, [texture], 288, 384)
    truth = np.array(scene.boxes)[~np.array(scene.hidden)]
    truth[:, 2:] += truth[:, :2]
    loose = truth + random.uniform(-LOOSENESS, LOOSENESS, truth.shape) * np.tile(truth[:, 2:] - truth[:, :2], 2)
    tight = tightbox.load().refine(scene.pixels, loose).boxes

    figure = Figure(figsize=(9, 3.7), layout="constrained")
    panels = zip(figure.subplots(1, 2), ("Given", "model.refine"), (loose, tight), ("#ff3b30", "#ffe600"), strict=True)
    for axes, title, boxes, color in panels:
        axes.imshow(scene.pixels, extent=(0, 384, 288, 0), interpolation="bilinear")
        for left, top, right, bottom in boxes:
            axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=color, linewidth=1.4))
        axes.set(title=f"{title}: sides {np.median(np.abs(boxes - truth)):.1f} px off", xlim=(0, 384), ylim=(288, 0))
        axes.set_axis_off()
    figure.savefig(args.out)


if __name__ == "__main__":
    main()
