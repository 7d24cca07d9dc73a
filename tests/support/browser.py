"""The system's own Chromium, kept off the network."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium(user_home):
    binary = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert binary, "Install Chromium (`apt-get install chromium`), or name it in CHROMIUM."
    with sync_playwright() as playwright:
        environment = {"PATH": os.environ["PATH"], "HOME": str(user_home)}
        browser = playwright.chromium.launch(executable_path=binary, args=OFFLINE, env=environment)
        try:
            yield browser
        finally:
            browser.close()
