import numpy as np
import pytest

from tightbox.errors import TightboxError
from tightbox.pages import Outline, check_page_path, picture, write_page

TEMPLATE = """{% extends "shell.html" %}{% from "picture.html" import show %}
{% block title %}{{ name }}{% endblock %}{% block body %}<h1>{{ name }}</h1>{{ show(photo, name) }}{% endblock %}"""


def test_names_stay_text_and_boxes_lie_on_their_pixels(tmp_path, open_page):
    name = '</title>"><b>{{ 7 * 7 }}&amp;' + "x" * 200
    photo = picture(
        np.zeros((900, 1200, 3), np.uint8), [Outline([300, 200, 500, 350], "red", name)], (200, 50, 1000, 650)
    )
    (tmp_path / "template.html").write_text(TEMPLATE)
    write_page(tmp_path / "page.html", tmp_path / "template.html", name=name, photo=photo)
    page = open_page(tmp_path / "page.html")
    assert page.title() == page.inner_text("h1") == page.inner_text("bdi") == page.get_attribute("img", "alt") == name
    image, box = (page.eval_on_selector(tag, "e => e.getBoundingClientRect().toJSON()") for tag in ("img", "path"))
    scale = 800 / image["width"]
    found = [box["x"] - image["x"], box["y"] - image["y"], box["width"], box["height"]]
    assert np.multiply(found, scale) == pytest.approx([100, 150, 200, 150], abs=0.5)


def test_a_window_outside_the_image_still_gives_a_picture():
    shown = picture(np.zeros((20, 30, 3), np.uint8), [], (40, -9, 50, -2))
    assert (shown.left, shown.top, shown.width, shown.height) == (29, 0, 1, 1)


def test_a_page_never_replaces_another_kind_of_file(tmp_path):
    with pytest.raises(TightboxError, match=r"ends in \.html"):
        check_page_path(tmp_path / "labels.json")


def test_a_page_replaces_an_earlier_one_but_not_the_users_own(tmp_path):
    (template := tmp_path / "template.html").write_text(TEMPLATE)
    photo = picture(np.zeros((8, 8, 3), np.uint8), [])
    for name in ("first", "second"):
        write_page(tmp_path / "page.html", template, name=name, photo=photo)
    assert "<h1>second</h1>" in (tmp_path / "page.html").read_text()
    with pytest.raises(TightboxError, match="not a page by tightbox"):
        write_page(template, template, name="third", photo=photo)
    assert template.read_text() == TEMPLATE
