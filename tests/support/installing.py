"""Installing this checkout with pip, as a user would, in an environment of its own."""

import shutil
import subprocess
import sys
import sysconfig
import venv

from tests.support.processes import CHECKOUT

PIP = (sys.executable, "-m", "pip")
OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation")


def git_url(folder):
    """Commit a copy of the checkout in a new repository."""
    shutil.copytree(CHECKOUT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests", "docs"))
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.test"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    return f"git+file://{folder}"


def wheel(folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, CHECKOUT], check=True, capture_output=True)
    [built] = folder.glob("*.whl")
    return built


def install(source, environment):
    """Give the installed command. The dependencies are borrowed from the tests' environment, so nothing is fetched."""
    venv.create(environment, symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")
    python = environment / "bin" / "python"
    subprocess.run([*PIP, "--python", python, "install", *OFFLINE, source], check=True, capture_output=True)
    return environment / "bin" / "hermesbridge"
