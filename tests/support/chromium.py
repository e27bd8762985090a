"""Open a report in Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest

PHONE_VIEWPORT = {"width": 360, "height": 740}


@contextmanager
def launch_browser():
    """Launch the chromium on PATH. If it is missing, skip the test, or fail in CI."""
    skip_or_fail = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        skip_or_fail("Playwright is not installed.")
    if not (executable := shutil.which("chromium")):
        skip_or_fail("chromium is not on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def open_validated_page(browser, path):
    """Open `path` at phone width, and assert that it has no errors, requests, overflow or broken images."""
    page, errors = browser.new_page(viewport=PHONE_VIEWPORT), []
    page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    page.on(
        "request",
        lambda request: (
            request.url != path.as_uri()
            and not request.url.startswith("data:")
            and errors.append(request.url)
        ),
    )
    page.route("http*://**", lambda route: route.abort())
    try:
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
        assert not errors
        yield page
    finally:
        page.close()
