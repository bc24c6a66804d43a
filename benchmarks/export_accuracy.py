"""AP and AP90 of a trained model and of its exports, on the whole validation split of its dataset."""

import argparse
import tempfile
from pathlib import Path

import tightbox


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--formats", nargs="+", choices=["onnx", "xml"], default=["onnx", "xml"])
    args = parser.parse_args()
    dataset = tightbox.read_dataset(args.data)
    source = tightbox.evaluate(args.model, dataset)
    print("| Export | AP | Change | AP90 | Change | Work in int8 | Speed over float32 |\n" + "|---" * 7 + "|")
    print(f"| source | {source['AP']:.2f} | | {source['AP90']:.2f} | | | |", flush=True)
    for suffix in args.formats:
        with tempfile.TemporaryDirectory() as folder:
            for precision, data in (("float32", None), ("int8", dataset)):
                exported = tightbox.export(args.model, Path(folder, f"{precision}.{suffix}"), int8=data)
                metrics, int8 = tightbox.evaluate(exported.path, dataset), exported.int8
                cells = [f"{metrics[key]:.2f} | {metrics[key] - source[key]:+.2f}" for key in ("AP", "AP90")]
                cells.append(f"{int8.share:.0%} | {int8.seconds_before / int8.seconds_after:.2f}" if int8 else "|")
                print(f"| .{suffix} {precision} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
