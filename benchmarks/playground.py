"""The web page, built and served locally: time to first picture, time to interactive, and edit latency."""

import gzip
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .timing import format_duration, format_target, print_row, print_table_header

BUILD_SCRIPT = Path(__file__).parent.parent / "playground/build"


class SilentRequestHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serve_directory(site_directory):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SilentRequestHandler, directory=site_directory)
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        offline_flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=offline_flags)


@contextmanager
def build_site():
    with tempfile.TemporaryDirectory() as site_directory:
        subprocess.run([BUILD_SCRIPT, site_directory], check=True, capture_output=True)
        yield Path(site_directory)


def wait_until_idle(page):
    page.wait_for_selector("body[aria-busy=false]", timeout=90_000)


def measure_edit_latency(page):
    """Return the mean seconds from an input event to the frame that shows its result."""
    script = """(text) => new Promise((resolve) => {
        const startTime = performance.now();
        const cell = document.querySelector("[name='W1.1.1']");
        const stop = () => resolve(performance.now() - startTime);
        new MutationObserver(() => document.body.ariaBusy === "false" && requestAnimationFrame(stop))
            .observe(document.body, { attributeFilter: ["aria-busy"] });
        cell.value = text;
        cell.dispatchEvent(new Event("input", { bubbles: true }));
    })"""
    return statistics.mean(page.evaluate(script, f"0.{k}1") for k in range(10)) / 1000


def run_suite():
    with (
        build_site() as site_directory,
        serve_directory(site_directory) as base_url,
        launch_chromium() as browser,
    ):
        compressed_bytes = sum(
            len(gzip.compress(path.read_bytes())) for path in site_directory.rglob("*") if path.is_file()
        )
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        start_time = time.perf_counter()
        page.goto(base_url, wait_until="commit")
        page.wait_for_selector(".tag")
        first_picture_seconds = time.perf_counter() - start_time
        wait_until_idle(page)
        interactive_seconds = time.perf_counter() - start_time
        edit_seconds = measure_edit_latency(page)
        print_table_header("The web page", "Measure", "Result", "Target")
        print_row(
            "First picture",
            format_duration(first_picture_seconds),
            format_target("≤ 1 s", first_picture_seconds <= 1),
        )
        print_row(
            "Live", format_duration(interactive_seconds), format_target("≤ 8 s", interactive_seconds <= 8)
        )
        print_row(
            "An edit of 2-2-2", format_duration(edit_seconds), format_target("≤ 300 ms", edit_seconds <= 0.3)
        )
        for sizes in ("3 4 4 1", "8 8 2", "16 14 5"):
            page.fill("[name=sizes]", sizes)
            wait_until_idle(page)
            print_row(
                f"An edit of {sizes.replace(' ', '-')}", format_duration(measure_edit_latency(page)), ""
            )
        print_row(
            "The whole site, compressed",
            f"{compressed_bytes / 1e6:.1f} MB",
            format_target("< 20 MB", compressed_bytes < 20e6),
        )
