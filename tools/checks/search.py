import subprocess
from collections.abc import Iterator

from hermesbridge import safe_which
from hermesbridge.checks import doctor


@doctor.check("rg")
def rg() -> Iterator[doctor.Finding]:
    if not (path := safe_which.find("rg")):
        detail = "rg is not on PATH, outside the writable roots, so find is slower and takes no regular expression."
        yield doctor.warn(detail, "Install ripgrep.")
        return
    try:
        said = subprocess.run([path, "--version"], capture_output=True, timeout=doctor.WAIT_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = b""
    if said.startswith(b"ripgrep"):
        yield doctor.ok(f"{path} is {said.splitlines()[0].decode(errors='replace')}.")
    else:
        yield doctor.fail(f"{path} does not run as ripgrep, so find fails.", "Install ripgrep again, or remove it.")
