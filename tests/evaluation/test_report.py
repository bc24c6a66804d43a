import numpy as np
import pytest
from evaluation.cases import random_case, write_case
from inference.rectangles import make_model, save_coco

import tightbox
from tightbox.evaluation.report.charts import round_ticks

HOSTILE = ('"><img src=x onerror=alert(1)>', "</style><script>alert(1)</script>{{ 7 * 7 }}", "\u202e猫" + "W" * 300)


def numbers(page, title):
    """The table under a chart, by its first column."""
    rows = page.locator(f"figure:has(h3:text-is('{title}')) tbody tr")
    cells = rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")
    return {first: rest for first, *rest in cells}


def test_a_results_file_with_hostile_names_and_no_images(tmp_path, open_page):
    results, truth = write_case(tmp_path, *random_case(np.random.default_rng(0)), names=HOSTILE)
    results = results.rename(tmp_path / "<b>it's.json")
    metrics = tightbox.evaluate(results, truth, report=tmp_path / "new/report.html", recall=0.99, by_class=True)
    page = open_page(tmp_path / "new/report.html")
    assert page.inner_text("h1") == "Evaluation of <b>it's.json"
    assert set(page.locator(".classes bdi").all_text_contents()) == set(HOSTILE)
    assert metrics.thresholds.shortfall in page.text_content(".alert")
    assert page.locator("img:not([src^='data:']), .classes b").count() == 0
    average = numbers(page, "AP against IoU threshold")
    assert [average["0.5"], average["0.9"]] == [[f"{metrics[key]:.1f}"] for key in ("AP50", "AP90")]
    half = tightbox.evaluate(results, truth, threshold=0.5).thresholds
    expected = [f"{value:.1f}" for value in (half.precision, half.recall, half.f1)]
    assert numbers(page, "Precision and recall by threshold")["0.5"] == expected
    assert "could not be read" in page.inner_text("#worst") and "trained model file" in page.inner_text("#sabl")
    assert str(tmp_path) not in page.content()


def test_the_worst_image_comes_first_with_truth_and_prediction(tmp_path, open_page):
    small, large = [(8 + 20 * n, 8, 18 + 20 * n, 18, 0) for n in range(3)], (40, 40, 90, 80, 1)
    truth = save_coco(tmp_path, {1: [large], 2: small[:1], 3: [*small, large]})
    tightbox.evaluate(make_model(smallest=20), truth, report=tmp_path / "report.html")
    page = open_page(tmp_path / "report.html", scheme="dark")
    cards = page.locator("#worst .grid:not(.close-ups) figure")
    assert cards.locator("img").evaluate_all("all => all.map(each => each.alt)") == ["scene2.png", "scene1.png"]
    assert [cards.first.locator(f"path.{color}").count() for color in ("yellow", "green", "blue", "red")] == [
        3,
        1,
        1,
        0,
    ]
    assert cards.first.locator("path.blue").get_attribute("d") == "M40.00 40.00H90.00V80.00H40.00Z"


def test_one_class_and_no_detections(tmp_path, open_page):
    tightbox.evaluate(*write_case(tmp_path, [(0, 0, [1, 1, 9, 9])], [], names="a"), report=tmp_path / "report.html")
    text = open_page(tmp_path / "report.html").text_content("main")
    assert "no detections at all" in text and "nan" not in text.lower()


def test_the_page_stays_small_with_many_classes_and_a_crowded_image(tmp_path):
    boxes = [[n % 40 * 10, n // 40 * 10, n % 40 * 10 + 8, n // 40 * 10 + 8] for n in range(1200)]
    objects = [(0, n % 300, box) for n, box in enumerate(boxes)]
    detections = [(0, (n + (n > 600) * n) % 300, box, 0.9) for n, box in enumerate(boxes)]
    paths = write_case(tmp_path, objects, detections, names=[f"class {n}" for n in range(300)])
    tightbox.evaluate(*paths, report=tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    assert len(text) < 300_000 and "280 others" in text


@pytest.mark.parametrize(("low", "high", "ticks"), [(0, 0, 6), (0, 100, 6), (-3.2, 11, 5), (0.3, 1, 5), (0, 9e30, 6)])
def test_axes_cover_their_values(low, high, ticks):
    found = round_ticks(low, high)
    assert found[0] <= low and found[-1] >= high and len(found) == ticks and np.array(found).dtype == float
