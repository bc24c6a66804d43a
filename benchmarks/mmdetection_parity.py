"""Import MMDetection's checkpoints and compare our detections with its own.

python benchmarks/mmdetection_parity.py FOLDER

FOLDER holds input.png and, for each model, NAME.pth and NAME.json (MMDetection's boxes, scores and labels).
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

import tightbox

PIXELS, SCORE = 0.1, 1e-3


def share_matched(answers: Path, ours: tightbox.Detections) -> float:
    """Of MMDetection's boxes, those that we have too."""
    theirs = {key: np.array(rows) for key, rows in json.loads(answers.read_text()).items()}
    same = (
        (np.abs(theirs["boxes"][:, None] - ours.boxes).max(-1) <= PIXELS)
        & (np.abs(theirs["scores"][:, None] - ours.scores) <= SCORE)
        & (theirs["labels"][:, None] == ours.labels)
    )
    return same.any(1).mean()


def compare(checkpoint: Path, scratch: Path) -> str:
    tightbox.import_checkpoint(checkpoint, scratch / "model.safetensors")
    ours = tightbox.load(scratch / "model.safetensors", device="cpu").predict(checkpoint.with_name("input.png"), 0.0)
    answers = checkpoint.with_suffix(".json")
    count = len(json.loads(answers.read_text())["boxes"])
    return f"| {checkpoint.stem} | {count} | {len(ours.boxes)} | {share_matched(answers, ours):.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print("| Model | MMDetection's boxes | Ours | Matched |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for checkpoint in sorted(folder.glob("*.pth")):
            print(compare(checkpoint, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
