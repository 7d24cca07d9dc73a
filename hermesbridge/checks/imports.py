from collections.abc import Iterator
from pathlib import Path

from hermesbridge.checks import doctor
from hermesbridge.importing import jobs
from hermesbridge.lib import program


@doctor.check("imported_file")
def imported_files() -> Iterator[doctor.Finding]:
    if not (imported := jobs.imported()):
        yield doctor.ok("Nothing has been imported.")
    for file in map(Path, imported):
        if not file.exists():
            yield doctor.ok(f"{file} is gone. The bridge does not need it.", name=file.name)
        elif not (drift := jobs.drift(file)):
            yield doctor.ok(f"{file} is as it was imported.", name=file.name)
        else:
            yield doctor.warn(
                " ".join(drift),
                f"Run `{program.NAME} import_config {program.quote(file)}`, or take the change back and make it in "
                "the admin.",
                name=file.name,
            )
