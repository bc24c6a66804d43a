import numpy as np
import pytest
from inference.rectangles import picture

from tightbox.drawing import class_color, contact_sheet, draw_boxes


def test_the_line_hugs_the_box_from_outside_on_a_copy():
    image = picture(100, 100)
    drawn = draw_boxes(image, [[20, 30, 60, 70]], [2])
    assert drawn[50, 18:21].tolist() == drawn[50, 59:62].tolist() == [[0, 0, 0], list(class_color(2)), [0, 0, 0]]
    assert not image.any()


@pytest.mark.parametrize("side", [200, 3000])
def test_a_caption_in_a_corner_stays_visible_and_grows_with_the_image(side):
    box = [[side - 2, 0, side, 2]]
    changed = (draw_boxes(picture(side, side), box, [0], ["raccoon"]) != 0).any(axis=2)
    assert changed.any(axis=1).sum() >= max(11, side / 60)
    assert changed.any(axis=0).sum() >= 3 * changed.any(axis=1).sum()


def test_letters_beyond_latin_are_not_placeholders():
    first, second = (draw_boxes(picture(80, 200), [[5, 40, 50, 70]], [0], [name]) for name in ("ключ", "ёжик"))
    assert not np.array_equal(first, second)


def test_odd_boxes_and_tiny_images_are_drawn_without_fault():
    boxes = [[-9, -9, -5, -5], [50, 50, 90, 90], [3, 3, 1, 1]]
    assert draw_boxes(picture(4, 4), boxes, [0, 1, 2], ["猫", "", "a\nb"]).any()
    assert not draw_boxes(picture(4, 4), np.zeros((0, 4)), [], []).any()


def test_a_contact_sheet_holds_every_image():
    images = [picture(20, 10 * count, [(0, 0, 10 * count, 20, 0)]) for count in (1, 2, 3)]
    sheet = contact_sheet(images, columns=2)
    assert sheet.shape == (48, 68, 3)
    assert (sheet[..., 0] == 255).sum() == 20 * 60
