import struct
import zlib

import cv2
import numpy as np
import pytest
from label_files import jpeg, write
from PIL import Image, ImageOps

from tightbox.errors import TightboxError
from tightbox.images import find_images, image_size, read_image, to_rgb, verify_image

RGB = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (40, 24))


def read_both_ways(path):
    image = read_image(path)
    with Image.open(path) as opened:
        np.testing.assert_array_equal(to_rgb(opened), image)
    assert (image.dtype, image.shape, image.flags.c_contiguous) == (np.uint8, (*image_size(path), 3), True)
    return image


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_upright(tmp_path, suffix, orientation):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(RGB).save(path := tmp_path / f"a.{suffix}", exif=exif)
    with Image.open(path) as opened:
        np.testing.assert_array_equal(read_both_ways(path), ImageOps.exif_transpose(opened))
    assert image_size(path) == ((40, 24) if orientation > 4 else (24, 40))


@pytest.mark.parametrize(
    ("mode", "format"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("RGBA", "PNG"), ("LA", "PNG"), ("1", "BMP")],
)
def test_every_mode_gives_rgb_whatever_the_suffix(tmp_path, mode, format):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / "a.jpg", format, **({"quality": 100} if format == "JPEG" else {}))
    np.testing.assert_allclose(read_both_ways(tmp_path / "a.jpg"), np.array(image.convert("RGB"), int), atol=3)


def test_transparent_parts_are_white(tmp_path):
    rgba = np.array([[[0, 0, 0, 0], [0, 0, 0, 255], [0, 100, 255, 128]]], np.uint8)
    Image.fromarray(rgba).save(tmp_path / "a.png")
    expected = [[[255, 255, 255], [0, 0, 0], [127, 177, 255]]]
    assert read_both_ways(tmp_path / "a.png").tolist() == to_rgb(rgba).tolist() == expected


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("colour", [False, True])
def test_deep_images_keep_their_contrast(tmp_path, suffix, bits, colour):
    expected = RGB if colour else RGB[..., [0, 0, 0]]
    deep = np.rint(expected * ((2**bits - 1) / 255)).astype(np.uint16)
    cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), deep[..., ::-1] if colour else deep[..., 0])
    np.testing.assert_array_equal(read_both_ways(path), expected)
    np.testing.assert_array_equal(to_rgb(deep if colour else deep[..., 0]), expected)


def test_a_few_stuck_pixels_do_not_crush_a_deep_image():
    expected = np.tile(np.arange(256, dtype=np.uint16), (100, 1))
    for deep in (expected * 16, expected * 4 + 29_000):
        deep[0, :2] = 0, 65_535
        np.testing.assert_allclose(to_rgb(deep)[1:, :, 0], expected[1:], atol=1)


def test_arrays():
    np.testing.assert_array_equal(to_rgb(RGB / 255), RGB)
    np.testing.assert_array_equal(to_rgb(RGB.astype(int)), RGB)
    assert to_rgb(np.array([[29_000, 29_200, 30_000]], np.uint16))[0, :, 0].tolist() == [0, 51, 255]
    with pytest.raises(TightboxError, match=r"\[3, 24, 40\]"):
        to_rgb(RGB.transpose(2, 0, 1))


@pytest.mark.parametrize(
    "content", [b"", b"<html>", jpeg()[:-200], jpeg()[:50], cv2.imencode(".png", RGB)[1][:-99]], ids=range(5)
)
@pytest.mark.parametrize("look", [read_image, verify_image])
def test_damaged_images_are_named(tmp_path, content, look):
    with pytest.raises(TightboxError, match=r"a\.jpg: "):
        look(write(tmp_path, {"a.jpg": bytes(content)}) / "a.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_the_pixel_limit(tmp_path):
    def header_only(side):
        chunk = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
        data = b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + chunk + struct.pack(">I", zlib.crc32(chunk)) + b"\0\0\0\0IDAT"
        return write(tmp_path, {"a.png": data}) / "a.png"

    assert image_size(header_only(15_000)) == (15_000, 15_000)
    for side in (16_000, 100_000):
        with pytest.raises(TightboxError, match="250 megapixels"):
            read_image(header_only(side))


def test_images_are_found_and_litter_is_passed_over(tmp_path):
    images = ["a.JPG", "b.jpeg", "c.TIFF", "sub/d.webp"]
    litter = [".DS_Store", "._a.jpg", "Thumbs.db", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.jpg", "jpg"]
    write(tmp_path, dict.fromkeys(litter + images, ""))
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / name for name in images]
