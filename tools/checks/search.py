import subprocess
from collections.abc import Iterator

from hermesbridge import doctor
from tools.searching import ripgrep


@doctor.check("rg")
def rg() -> Iterator[doctor.Finding]:
    if not (path := ripgrep.program()):
        yield doctor.warn("rg is not on PATH, so find is slower and takes no regular expression.", "Install ripgrep.")
        return
    try:
        said = subprocess.run([path, "--version"], capture_output=True, timeout=doctor.WAIT_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        said = b""
    if said.startswith(b"ripgrep"):
        yield doctor.ok(f"{path} is {said.splitlines()[0].decode(errors='replace')}.")
    else:
        yield doctor.fail(f"{path} does not run as ripgrep, so find fails.", "Install ripgrep again, or remove it.")
