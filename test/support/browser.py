"""Launching of the system's browsers without network access, and user actions on the page."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, BrowserContext, Page, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FIREFOX = shutil.which("firefox") or shutil.which("firefox-esr")
_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
_LOCAL_URL_PREFIXES = ("file:", "data:", "blob:", "http://127.0.0.1:")


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE_FLAGS))
        browser.close()


@contextmanager
def open_profile(browser: Browser) -> Iterator[BrowserContext]:
    """Yield a context whose tabs share storage. Raise on a page error or an external request."""
    errors: list[object] = []
    context = browser.new_context(viewport={"width": 1366, "height": 768})
    context.set_default_timeout(20_000)
    context.on("weberror", lambda error: errors.append(error.error.stack))
    context.on(
        "request",
        lambda request: request.url.startswith(_LOCAL_URL_PREFIXES) or errors.append(request.url),
    )
    try:
        yield context
    finally:
        context.close()
        if errors:
            raise RuntimeError(errors)


def open_tab(context: BrowserContext, address: Path | str) -> Page:
    page = context.new_page()
    page.goto(address.as_uri() if isinstance(address, Path) else address)
    if isinstance(address, str):
        wait_for_expression(
            page, "backend.canSave && DATA.recordings.every((_, i) => store.getEntry(i).revision)"
        )
    return page


def wait_until(condition: Callable[[], object], timeout_s: float = 30) -> object:
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()) and time.monotonic() < deadline_s:
        time.sleep(0.02)
    return result


def wait_for_expression(page: Page, expression: str) -> None:
    """Poll `expression`. Playwright's own wait needs `eval`, which the server's CSP forbids."""
    assert wait_until(lambda: page.evaluate(expression)), expression


def get_spans(page: Page) -> list[tuple[float, float, str]]:
    spans = page.evaluate("store.getSpans(player.index)")
    return [(span["start"], span["end"], span["task"]) for span in spans]


def get_authors(page: Page) -> list[str]:
    return list(page.evaluate("store.getSpans(player.index).map((span) => span.author)"))


def wait_until_saved(page: Page) -> None:
    """Wait until a served page has its edits acknowledged and its model is idle."""
    wait_for_expression(page, "!DATA.isServed || backend.status === 'Saved'")


def add_task(page: Page, name: str) -> None:
    page.fill("#new-task", name)
    page.keyboard.press("Enter")


def open_recording(page: Page, name: str) -> None:
    page.locator(".recording").filter(has=page.get_by_text(name, exact=True)).click()


def get_task_names(page: Page) -> list[str]:
    return [field.input_value() for field in page.locator(".task input").all()]


def rename_task(page: Page, task: str, name: str) -> None:
    field = page.locator(".task input").nth(get_task_names(page).index(task))
    field.fill(name)
    field.press("Enter")


def get_position(page: Page, time_s: float, lane: int = 0) -> tuple[float, float]:
    """Return the (x, y) pixel position of `time_s` in a timeline lane. Lane −1 is the ruler."""
    box = page.locator(".ruler").bounding_box()
    x = box["x"] + box["width"] * time_s / page.evaluate("player.recording.duration")
    return x, box["y"] + box["height"] + 14 + 30 * lane


def drag(page: Page, from_s: float, to_s: float, lane: int = 0, *, release: bool = True) -> None:
    page.mouse.move(*get_position(page, from_s, lane))
    page.mouse.down()
    page.mouse.move(*get_position(page, to_s, lane), steps=4)
    if release:
        page.mouse.up()


def relabel(page: Page, time_s: float, name: str) -> None:
    page.mouse.click(*get_position(page, time_s))
    page.keyboard.press("Enter")
    page.keyboard.type(f"{name}\n")


def save_download(page: Page, selector: str, path: Path) -> Path:
    with page.expect_download() as download:
        page.locator(selector).first.click()
    download.value.save_as(path)
    return path
