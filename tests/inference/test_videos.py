import csv
import json
import os
import struct
import sys
import threading

import cv2
import numpy as np
import pytest
from inference.rectangles import make_model, picture, save_picture

import tightbox
from tightbox import TightboxError, api
from tightbox.cli import main
from tightbox.videos import Frame, Video, video_writer


def save_video(path, frames=12, rate=20.0):
    """A red box that moves 4 pixels to the right in each frame."""
    path.parent.mkdir(parents=True, exist_ok=True)
    plain = path.with_name(f"new{path.suffix}")
    codec = {".mov": "jpeg", ".mp4": "mp4v"}.get(path.suffix.lower(), "MJPG")
    writer = cv2.VideoWriter(str(plain), cv2.VideoWriter.fourcc(*codec), rate, (128, 96))
    for number in range(frames):
        left = 4 * number % 96
        writer.write(np.ascontiguousarray(picture(96, 128, [(left, 16, left + 32, 48, 0)])[..., ::-1]))
    writer.release()
    return plain.rename(path)


def patch(path, after, offset, content):
    data = bytearray(path.read_bytes())
    start = data.rindex(after) + offset
    data[start : start + len(content)] = content
    path.write_bytes(data)


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def shape_of(path):
    capture = cv2.VideoCapture(str(path))
    keys = cv2.CAP_PROP_FRAME_COUNT, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FPS
    return pytest.approx([capture.get(key) for key in keys], abs=0.01)


@pytest.mark.parametrize("stride", [1, 5])
def test_frames_come_in_order_with_their_number_time_and_boxes(tmp_path, stride):
    frames = list(tightbox.predict_video(make_model(), save_video(tmp_path / "a.avi"), stride=stride))
    assert [frame.frame for frame in frames] == list(range(0, 12, stride))
    for frame in frames:
        assert frame.time == pytest.approx(frame.frame / 20)
        assert frame.detections.class_names == ["red"] and frame.image[32, 4 * frame.frame + 16, 0] > 200
        assert frame.detections.boxes[0].tolist() == pytest.approx(
            [4 * frame.frame, 16, 4 * frame.frame + 32, 48], abs=1
        )


def test_json_csv_and_yolo_text_name_the_frame(tmp_path):
    sources = [save_picture(tmp_path / "in/a.png", [(8, 8, 40, 40, 0)]), save_video(tmp_path / "in/a.avi")]
    for out in ("out.json", "out.csv", "text"):
        report = tightbox.predict(make_model(), sources, out=tmp_path / out, stride=6)
        assert (report.images, report.videos, report.frames, report.boxes) == (1, 1, 2, 3)
    rows = json.loads((tmp_path / "out.json").read_text())
    assert [(row.get("frame"), row.get("time")) for row in rows] == [(None, None), (0, 0), (6, 0.3)]
    assert (rows[2]["image"], rows[2]["width"], len(rows[2]["detections"])) == (sources[1].as_posix(), 128, 1)
    table = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert [(row["frame"], row["time"]) for row in table] == [("", ""), ("0", "0.0"), ("6", "0.3")]
    assert set(files_in(tmp_path / "text")) == {"a.txt", "a.frames/000000.txt", "a.frames/000006.txt", "classes.txt"}


@pytest.mark.parametrize(("stride", "shape"), [(1, [12, 96, 128, 29.97]), (3, [4, 96, 128, 9.99])])
def test_the_drawn_video_has_the_size_and_length_of_its_source(tmp_path, stride, shape):
    source = save_video(tmp_path / "a.avi", rate=30000 / 1001)
    tightbox.predict(make_model(), source, draw=tmp_path / "drawn", stride=stride)
    assert shape == shape_of(tmp_path / "drawn/a.mp4")
    drawn = Video(tmp_path / "drawn/a.mp4")
    *_, last = drawn.frames()
    assert drawn.fault is None and last.image[..., 1].max() > 200  # the green of the line and the caption
    assert last.image[32, 60].argmax() == 0


def test_a_phone_video_is_turned_upright(tmp_path):
    source = save_video(tmp_path / "IMG_1.MOV")
    patch(source, b"tkhd", 44, struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0))  # a quarter turn clockwise
    first = next(tightbox.predict_video(make_model(), source))
    assert first.detections.boxes[0].tolist() == pytest.approx([48, 0, 80, 32], abs=1)
    tightbox.predict(make_model(), source, draw=tmp_path / "drawn")
    assert shape_of(tmp_path / "drawn/IMG_1.mp4") == [12, 128, 96, 20]


def test_a_recording_that_misstates_its_rate_keeps_its_times_and_its_length(tmp_path):
    source = save_video(tmp_path / "screen.mkv")
    patch(source, b"\x23\xe3\x83\x84", 4, struct.pack(">I", 20_000_000))  # a frame's usual nanoseconds
    assert cv2.VideoCapture(str(source)).get(cv2.CAP_PROP_FPS) == 50
    assert list(Video(source).frames())[-1].time == pytest.approx(11 / 20)
    assert Video(source).rate() == pytest.approx(20)


def test_an_odd_size_is_padded_and_not_cut(tmp_path):
    with video_writer(tmp_path / "a.mp4", 10) as write:
        write(picture(33, 47))
    assert shape_of(tmp_path / "a.mp4") == [1, 34, 48, 10]


@pytest.mark.parametrize("rate", [0.0004, 24000 / 1001, 66.123, 239.123, 1234.567])
def test_any_average_rate_can_be_written(tmp_path, rate):
    with video_writer(tmp_path / "a.mp4", rate) as write:
        for _ in range(3):
            write(picture(32, 32))
    written = cv2.VideoCapture(str(tmp_path / "a.mp4")).get(cv2.CAP_PROP_FPS)
    assert written == pytest.approx(rate, rel=1e-4, abs=0.002)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid some of these names")
@pytest.mark.parametrize("name", ["été 猫", "12:30", "100%d", os.fsdecode(b"caf\xe9")])
def test_any_name_will_do(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    save_video(tmp_path / "a.mp4", frames=2).rename(f"{name}.MP4")
    assert tightbox.predict(make_model(), f"{name}.MP4", out="out.json", draw=name).frames == 2
    assert set(files_in(tmp_path / name)) == {f"{name}.mp4"}


def test_videos_among_photos_are_taken_only_when_asked_for(tmp_path, caplog):
    save_picture(tmp_path / "in/IMG_1.JPG")
    save_video(tmp_path / "in/IMG_1.MOV")
    save_video(tmp_path / "in/clips/b.avi")

    def count(source, **options):
        report = tightbox.predict(make_model(), tmp_path / source, **options)
        return report.images, report.videos

    with caplog.at_level("INFO"):
        assert count("in") == count("in/*") == count("in", format="coco") == (1, 0)
    assert "--videos" in caplog.text
    assert count("in/clips") == count("in/*.MOV") == (0, 1)
    assert count("in", videos=True, draw=tmp_path / "drawn") == (1, 2)
    assert set(files_in(tmp_path / "drawn")) == {"IMG_1.jpg", "IMG_1.mp4", "clips/b.mp4"}


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_a_cut_video_gives_what_it_has_and_is_reported(tmp_path, name):
    source = save_video(tmp_path / name, frames=60)
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 2 // 3])
    report = tightbox.predict(make_model(), source, out=tmp_path / "out.json", draw=tmp_path / "drawn")
    assert 20 < report.frames < 60 and "cut short" in str(report.failures[source])
    assert len(json.loads((tmp_path / "out.json").read_text())) == Video(tmp_path / "drawn/a.mp4").stated_length()
    frames = []
    with pytest.raises(TightboxError, match="cut short"):
        frames.extend(tightbox.predict_video(make_model(), source))
    assert len(frames) == report.frames


def test_reading_goes_on_after_a_damaged_frame(tmp_path):
    source = save_video(tmp_path / "a.mov")
    before, *jpegs = source.read_bytes().split(b"\xff\xd8")
    jpegs[4] = bytes(len(jpegs[4]))
    source.write_bytes(b"\xff\xd8".join([before, *jpegs]))
    video = Video(source)
    assert [frame.number for frame in video.frames()] == [0, 1, 2, 3, *range(5, 12)]
    assert "damaged" in str(video.fault)


def test_unreadable_videos_are_named_and_the_rest_are_done(tmp_path, monkeypatch, capsys):
    whole = save_video(tmp_path / "in/c.mp4")
    (tmp_path / "in/a.mp4").write_bytes(whole.read_bytes()[:500])
    (tmp_path / "in/b.mov").write_text("no video")
    monkeypatch.setattr(api, "load", lambda name, **options: make_model())
    with pytest.raises(SystemExit, match="1"):
        main(["predict", "rectangles", str(tmp_path / "in"), "--stride", "4", "--draw", str(tmp_path / "drawn")])
    out, err = capsys.readouterr()
    assert [row["frame"] for row in json.loads(out)] == [0, 4, 8]
    assert "a.mp4: the video is cut short" in err and "b.mov: not a readable video" in err
    assert set(files_in(tmp_path / "drawn")) == {"c.mp4"}


def test_a_source_is_never_overwritten_and_an_earlier_drawing_is(tmp_path):
    save_video(tmp_path / "a.mp4")
    before = files_in(tmp_path)
    with pytest.raises(TightboxError, match="overwrite"):
        tightbox.predict(make_model(), tmp_path, draw=tmp_path)
    assert files_in(tmp_path) == before
    for stride in (1, 2):
        assert tightbox.predict(make_model(), tmp_path, draw=tmp_path / "drawn", stride=stride).videos == 1
    assert Video(tmp_path / "drawn/a.mp4").stated_length() == 6


def test_an_interrupted_run_leaves_no_file_and_no_thread(tmp_path):
    def interrupt(done, total):
        if (done, total) == (5, 300):
            raise KeyboardInterrupt

    source, threads = save_video(tmp_path / "a.avi", frames=300), threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        tightbox.predict(make_model(), source, out=tmp_path / "out.csv", draw=tmp_path / "drawn", progress=interrupt)
    assert set(files_in(tmp_path)) == {"a.avi"} and threading.active_count() <= threads


def test_a_long_video_is_not_read_far_ahead(tmp_path, monkeypatch):
    made = []
    monkeypatch.setattr("tightbox.videos.Frame", lambda *fields: made.append(1) or Frame(*fields))
    frames = tightbox.predict_video(make_model(), save_video(tmp_path / "a.avi", frames=300))
    assert max(len(made) - frame.frame for frame in frames) < 80 and len(made) == 300


@pytest.mark.parametrize(
    ("options", "cause"), [({"stride": 0}, "stride"), ({"format": "coco"}, "no place"), ({"out": "a.txt"}, "folder")]
)
def test_options_that_do_not_suit_a_video(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TightboxError, match=cause):
        tightbox.predict(make_model(), save_video(tmp_path / "a.avi", frames=1), **options)


def test_a_video_given_as_an_image_points_to_the_right_call(tmp_path):
    with pytest.raises(TightboxError, match="predict_video"):
        make_model().predict(save_video(tmp_path / "a.avi", frames=1))
