import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers already fill the cores

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real datasets and known answers that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs ../shared")
    return folder


@pytest.fixture(scope="module")  # Playwright keeps an event loop running, which other tests should not meet
def browser():
    """The Chromium on PATH. Its tests skip without one, unless TIGHTBOX_REQUIRE_BROWSER is set, as in CI."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("TIGHTBOX_REQUIRE_BROWSER") else pytest.skip)("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    flags = "gpu", "quic", "background-networking", "component-update", "sync"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--no-first-run", *(f"--disable-{flag}" for flag in flags)]
        )


@pytest.fixture
def open_page(browser):
    """Open a file and check what every page owes: no request, no error, no script, no sideways scrolling."""
    context = browser.new_context(offline=True)

    def open_page(path, width=1280, scheme="light"):
        page, requests, errors = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.emulate_media(color_scheme=scheme)
        page.goto(path.as_uri())
        for tried in (320, 390, 768, width):
            page.set_viewport_size({"width": tried, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= tried
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert errors == []
        assert page.locator("script").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield open_page
    context.close()
