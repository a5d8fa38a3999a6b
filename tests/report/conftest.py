import shutil

import pytest

from tests.conftest import unavailable

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*OFFLINE, "--disable-sync"])


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a missing file or any use of the network."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", faults.append)
    page.on("requestfailed", lambda request: "ABORTED" in request.failure or faults.append(request.url))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
    yield page
    page.close()
    assert not faults
