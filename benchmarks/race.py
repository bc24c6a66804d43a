"""Train Ultralytics and tightbox in turn for fixed times, and compare their AP, images a second and peak memory.

A dataset's truth is `truth/NAME.{train,val}.json` beside its folder; any other is first copied to a temporary folder.
Both sides are scored by the same pycocotools script.
Results are appended to OUT/results.jsonl as they come. All that it holds are then summed up, and drawn in OUT/race.png.
"""

import argparse
import csv
import json
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from itertools import groupby, product
from operator import itemgetter
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

from matplotlib.figure import Figure
from tables import table_head, table_row

import tightbox

Row = dict[str, Any]
COLUMNS = ("data", "runner", "seed", "seconds", "AP", "AP50", "AP75", "AP90", "images/s", "peak GB")
AVERAGED = ("seconds", "AP", "AP90")
USUAL_SIZE = 384


def measure(*command: object) -> tuple[str, Row]:
    """Run a command; return its output, its time and its peak memory."""
    began = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    unit = 1 if sys.platform == "darwin" else 1024
    return output, {"seconds": round(time.perf_counter() - began), "peak GB": round(usage.ru_maxrss * unit / 1e9, 2)}


def truth_of(data: Path, split: str) -> Path:
    return data.parent / "truth" / f"{data.name}.{split}.json"


def name_of(data: Path) -> str:
    return data.name if data.is_dir() else data.parent.name


def runner_name(args: argparse.Namespace, *parts: str) -> str:
    """Runs of one name are averaged, so it tells all that sets a run apart but its seed and its time."""
    return ",".join(parts if args.size == USUAL_SIZE else [*parts, f"size={args.size}"])


def with_truth(data: Path, scratch: Path) -> Path:
    """The dataset itself, or else a COCO-format copy with truth beside it. It needs a train and a val split."""
    if truth_of(data, "val").exists():
        return data
    copy = scratch / name_of(data)
    tightbox.convert_dataset(data, "coco", copy)
    truth_of(copy, "val").parent.mkdir(exist_ok=True)
    dataset = tightbox.read_dataset(copy)
    for split in ("train", "val"):
        if split not in dataset.splits:
            sys.exit(f"{data} has no {split} split.")
        coco = json.loads((copy / "annotations" / f"instances_{split}.json").read_bytes())
        paths = {sample.id: sample.path.resolve().relative_to(copy.resolve()) for sample in dataset.splits[split]}
        coco["images"] = [image | {"file_name": paths[image["id"]].as_posix()} for image in coco["images"]]
        truth_of(copy, split).write_text(json.dumps(coco), encoding="utf-8")
    return copy


def run_peer(args: argparse.Namespace, data: Path, seconds: float) -> Row:
    out = args.out / f"{data.name}-{runner_name(args, 'peer')}-{seconds:g}"
    script = args.bench / "yolo_peer.py"
    output, cost = measure(args.peer_python, script, data, out, "--seconds", seconds, "--size", args.size)
    with (out / "run" / "results.csv").open() as file:
        whole_epochs = list(csv.DictReader(file))[:-1]  # the last is cut short, and validated
    images = len(json.loads(truth_of(data, "train").read_bytes())["images"])
    rate = round(len(whole_epochs) * images / float(whole_epochs[-1]["time"]), 1) if whole_epochs else None
    # Its own count of seconds leaves out its imports and its scoring.
    scores = json.loads(output.splitlines()[-1])
    return cost | scores | {"runner": runner_name(args, "yolov5n"), "seed": 0, "images/s": rate}


def run_tightbox(args: argparse.Namespace, data: Path, variant: str, seconds: float, seed: int) -> Row:
    model, *settings = *variant.split(), *args.set
    origin = ["from=" + re.sub(r"\W+", "-", args.start)] if args.start else []
    runner = runner_name(args, model, *settings, *origin)
    out = args.out / f"{data.name}-{runner}-{seconds:g}-{seed}"
    command = sys.executable, "-m", "tightbox"
    options = "--model", model, "--size", args.size, "--minutes", seconds / 60, "--seed", seed, "--no-val"
    start = ("--from", args.start) if args.start else ()
    flags = [f"--set={setting}" for setting in settings]
    _, cost = measure(*command, "train", data, "--out", out, "--overwrite", *options, *start, *flags)
    last = json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])

    truth, results = truth_of(data, "val"), out / "results.json"
    images = [data / image["file_name"] for image in json.loads(truth.read_bytes())["images"]]
    measure(*command, "predict", out, *images, "--ids", truth, "--threshold", 0, "--out", results)
    scores = json.loads(measure(sys.executable, args.bench / "score.py", truth, results)[0])
    rate = round(last["images"] / last["seconds"], 1)
    return cost | scores | {"data": data.name, "runner": runner, "seed": seed, "images/s": rate}


def means(rows: list[Row], *keys: str) -> list[Row]:
    """One row for each combination of `keys`, in their order, with the mean of its rows' figures."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return [
        dict(zip(keys, values, strict=True)) | {name: mean(row[name] for row in group) for name in AVERAGED}
        for values, group in sorted(groups.items())
    ]


def summarize(rows: list[Row]) -> None:
    """Print AP / AP90 over the seeds. Only a runner that has raced on every dataset gets a mean."""
    datasets = list(dict.fromkeys(row["data"] for row in rows))
    print("\n" + table_head(["AP / AP90", *datasets, "Mean"]))
    for (runner, budget), group in groupby(means(rows, "runner", "budget", "data"), itemgetter("runner", "budget")):
        found = {row["data"]: row for row in group}
        cells = [found.get(name) for name in datasets]
        cells.append(means(list(found.values()))[0] if all(cells) else None)
        scores = (f"{cell['AP']:.1f} / {cell['AP90']:.1f}" if cell else "" for cell in cells)
        print(table_row([f"{runner}, {budget:g} s", *scores]))


def draw(rows: list[Row], path: Path) -> None:
    """A dot for each run, and a line through the means of the seeds."""
    datasets = list(dict.fromkeys(row["data"] for row in rows))
    runners = list(dict.fromkeys(row["runner"] for row in rows))
    budgets = sorted({row["budget"] for row in rows})
    figure = Figure(figsize=(max(7, 3 * len(datasets)), 3.5), layout="constrained")
    lines = {}
    for axes, name in zip(figure.subplots(1, len(datasets), sharex=True, squeeze=False)[0], datasets, strict=True):
        for number, runner in enumerate(runners):
            own = [row for row in rows if (row["data"], row["runner"]) == (name, runner)]
            for points, style in ((own, "o"), (means(own, "budget"), "-")):
                times, scores = ([point[key] for point in points] for key in ("seconds", "AP"))
                (lines[runner],) = axes.plot(times, scores, style, color=f"C{number}")
        axes.set(title=name, xlabel="training seconds", ylabel="AP", xscale="log", ylim=(0, 100))
        axes.set_xticks(budgets, [f"{budget:g}" for budget in budgets])
        axes.minorticks_off()
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=min(len(lines), 5))
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve(), nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--bench", type=Path, required=True, help="the folder of yolo_peer.py and score.py")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has Ultralytics")
    parser.add_argument("--peer-seconds", type=float, nargs="*", default=[300])
    parser.add_argument("--seconds", type=float, nargs="*", default=[150, 300])
    parser.add_argument("--models", nargs="+", default=["tight-s"], help="each may have settings: 'tight-s bvr=false'")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--from", dest="start", help="as for `tightbox train`")
    parser.add_argument("--set", action="append", default=[], help="as for `tightbox train`, for all models")
    parser.add_argument("--size", type=int, default=USUAL_SIZE)
    args = parser.parse_args()
    if len(set(map(name_of, args.data))) < len(args.data):
        parser.error("Two datasets have folders of one name, so their results would be mixed. Rename one.")
    args.out.mkdir(parents=True, exist_ok=True)
    log = args.out / "results.jsonl"

    def keep(row: Row, budget: float) -> None:
        with log.open("a") as file:
            file.write(json.dumps(row | {"budget": budget}) + "\n")
        print(table_row(row[column] for column in COLUMNS), flush=True)

    print(table_head(COLUMNS))
    with TemporaryDirectory(dir=args.out.resolve()) as scratch:
        for data in [with_truth(path, Path(scratch)) for path in args.data]:
            for seconds in args.peer_seconds:
                keep(run_peer(args, data, seconds), seconds)
            for seconds, seed, variant in product(args.seconds, args.seeds, args.models):
                keep(run_tightbox(args, data, variant, seconds, seed), seconds)
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    summarize(rows)
    draw(rows, args.out / "race.png")


if __name__ == "__main__":
    main()
