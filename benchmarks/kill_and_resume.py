"""Kill a run with SIGKILL at random moments, resume it each time, and compare it with an undisturbed one.

    python benchmarks/kill_and_resume.py
    python benchmarks/kill_and_resume.py --devices 2

Every other kill falls while a checkpoint is being written. Unknown options go to `tightbox train`.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tightbox.training.drawn_shapes import draw_dataset

STEPS = 48  # 8 epochs of 24 images, 4 at a time
OPTIONS = ["--epochs=8", "--batch=4", "--seed=3", "--size=128", "--device=cpu"]


def wait_for(condition: Callable[[], bool], process: subprocess.Popen[bytes]) -> None:
    while not condition():
        if process.poll() is not None:
            sys.exit(f"The run ended with status {process.returncode} before it could be killed.")
        time.sleep(0.0005)


def written_since(path: Path, moment: float) -> bool:
    try:
        return path.stat().st_mtime > moment
    except FileNotFoundError:
        return False


def kill_once(command: list[str], run: Path, step: int, in_a_save: bool, chance: random.Random) -> None:
    began, log, partial = time.time(), run / "metrics.jsonl", run / ".checkpoint.safetensors.partial"
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_for(lambda: written_since(log, began) and log.read_text().count('"losses"') >= step, process)
    if in_a_save:
        wait_for(lambda: written_since(partial, began), process)
    time.sleep(chance.uniform(0, 0.01 if in_a_save else 0.3))
    process.kill()
    process.wait()
    steps = log.read_text().count('"losses"')
    print(f"Killed after step {steps}{', during a save' if written_since(partial, began) else ''}.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=10)
    given, others = parser.parse_known_args()
    chance = random.Random()
    with tempfile.TemporaryDirectory() as scratch:
        data, calm, killed = (Path(scratch) / name for name in ("data", "undisturbed", "killed"))
        draw_dataset(data, {"train": 24, "val": 8})
        train = [sys.executable, "-m", "tightbox", "train", str(data), *OPTIONS, *others]
        subprocess.run([*train, "--out", str(calm)], check=True, stdout=subprocess.DEVNULL)
        resume = [*train, "--out", str(killed), "--resume", "--checkpoint-minutes=0"]
        for number, step in enumerate(sorted(chance.sample(range(STEPS - 8), given.kills))):
            kill_once(resume, killed, step, number % 2 == 1, chance)
        subprocess.run(resume, check=True, stdout=subprocess.DEVNULL)
        is_same = (calm / "model.safetensors").read_bytes() == (killed / "model.safetensors").read_bytes()
    print("The two model files are identical." if is_same else "The two model files DIFFER.")
    sys.exit(not is_same)


if __name__ == "__main__":
    main()
