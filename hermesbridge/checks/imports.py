from collections.abc import Iterator
from pathlib import Path

from hermesbridge.checks import doctor
from hermesbridge.importing import jobs
from hermesbridge.lib import program


@doctor.check("imported_file")
def imported_files() -> Iterator[doctor.Finding]:
    if not (imported := jobs.imported()):
        yield doctor.ok("Nothing has been imported.")
    for name, fingerprint in imported.items():
        file = Path(name)
        if not file.exists():
            yield doctor.ok(f"{file} is gone. The bridge does not need it.", name=file.name)
        elif jobs.fingerprint(file) == fingerprint:
            yield doctor.ok(f"{file} is as it was imported.", name=file.name)
        else:
            yield doctor.warn(
                f"{file} has changed since it was imported, and the bridge does not follow it.",
                f'Run `{program.NAME} import_config "{file}"`, or take the change back and make it in the admin.',
                name=file.name,
            )
