"""Truth and results written as short tuples."""

import json


def write_case(folder, objects, detections, names=("a", "b", "c"), images=None):
    """Objects are (image, label, xyxy) or (image, label, xyxy, crowd); detections are (image, label, xyxy, score)."""

    def about(image, label, box):
        return {"image_id": image + 1, "category_id": label + 1, "bbox": [*box[:2], box[2] - box[0], box[3] - box[1]]}

    count = images or 1 + max(row[0] for row in [*objects, *detections])
    truth = {
        "images": [{"id": n + 1, "file_name": f"{n}.png", "width": 500, "height": 400} for n in range(count)],
        "categories": [{"id": label + 1, "name": name} for label, name in enumerate(names)],
        "annotations": [about(*row[:3]) | {"id": n + 1, "iscrowd": len(row) - 3} for n, row in enumerate(objects)],
    }
    paths = folder / "results.json", folder / "val.json"
    for path, content in zip(paths, ([about(*row[:3]) | {"score": row[3]} for row in detections], truth), strict=True):
        path.write_text(json.dumps(content))
    return paths


def random_case(random):
    """Three classes with tied scores, wrong classes, duplicates and crowds, and an empty image."""
    objects, detections = [], []
    for _ in range(60):
        image, label, corner = int(random.integers(5)), int(random.integers(3)), random.uniform(20, 250, 2)
        box = [*corner, *(corner + random.uniform(30, 120, 2))]
        objects.append((image, label, box) + (True,) * (random.random() < 0.1))
        for _ in range(random.integers(3)):
            guess = label if random.random() < 0.8 else int(random.integers(3))
            place = image if random.random() < 0.9 else 5
            detections.append((place, guess, (box + random.normal(0, 4, 4)).tolist(), int(random.integers(1, 20)) / 20))
    return objects, detections
