"""A listener with no secret gets one, and nameless senders are kept apart: both were so without the owner's choosing."""

import secrets
from typing import Any

from django.db import migrations


def make_private(apps: Any, schema_editor: Any) -> None:
    settings = apps.get_model("molecule", "MoleculeSettings").objects
    settings.filter(molecule_enabled=True, molecule_secret="").update(molecule_secret=secrets.token_urlsafe(32))
    settings.update(molecule_shared_conversation=False)


class Migration(migrations.Migration):
    dependencies = [("molecule", "0003_private_by_default")]

    operations = [migrations.RunPython(make_private, migrations.RunPython.noop)]
