"""Exports YOLO26n by Ultralytics' own exporter, for runtime_speed.py. Run it with a Python that has Ultralytics.

Its weights are random, so it finds nothing and spends no time on NMS.
"""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")


def stay_offline(folder: Path) -> None:
    """Turn off usage reports, and supply the fonts that Ultralytics would download."""
    os.environ["YOLO_CONFIG_DIR"] = str(folder)
    import matplotlib
    from ultralytics import settings
    from ultralytics.utils import USER_CONFIG_DIR

    settings.update(sync=False)
    for name in ("Arial.ttf", "Arial.Unicode.ttf"):
        shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), USER_CONFIG_DIR / name)


def build(classes: int):
    import torch
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    model, network = YOLO("yolo26n.yaml"), DetectionModel("yolo26n.yaml", nc=classes, verbose=False)
    # Fresh statistics would let activations dwindle to denormal numbers, which are slow. Trained ones do not.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        network.train()(torch.rand(2, 3, 256, 256))
    network.args, network.task = model.model.args, "detect"
    model.model = network
    return model


def calibration_set(folder: Path, photos: list[Path], classes: int) -> Path:
    (folder / "images").mkdir()
    for photo in photos:
        shutil.copy(photo, folder / "images")
    spec = {"path": str(folder), "train": "images", "val": "images", "names": list(map(str, range(classes)))}
    (folder / "data.yaml").write_text(json.dumps(spec))
    return folder / "data.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, nargs="+", help="Files called SIZE-float32 or SIZE-int8, .onnx or .xml.")
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--photos", type=Path, nargs="+", required=True, help="To calibrate int8.")
    args = parser.parse_args()
    files, photos = ([path.resolve() for path in paths] for paths in (args.out, args.photos))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        stay_offline(Path(folder))
        data = calibration_set(Path(folder), photos, args.classes)
        for out in files:
            size, precision = out.stem.split("-")
            options = {"imgsz": int(size)} | ({"quantize": 8, "data": str(data)} if precision == "int8" else {})
            if out.suffix == ".onnx":
                shutil.move(build(args.classes).export(format="onnx", **options), out)
            else:
                (made,) = Path(build(args.classes).export(format="openvino", **options)).glob("*.xml")
                shutil.move(made.with_suffix(".bin"), out.with_suffix(".bin"))
                shutil.move(made, out)


if __name__ == "__main__":
    main()
