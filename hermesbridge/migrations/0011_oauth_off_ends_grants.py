"""Grants that were left while OAuth is off end, so that turning it on lets no forgotten app back in."""

from typing import Any

from django.db import migrations, models


def end_grants(apps: Any, schema_editor: Any) -> None:
    if not apps.get_model("hermesbridge", "BridgeSettings").objects.filter(oauth_enabled=True).exists():
        apps.get_model("hermesbridge", "OAuthGrant").objects.all().delete()


class Migration(migrations.Migration):
    dependencies = [
        ("hermesbridge", "0010_no_secrets_in_records"),
    ]

    operations = [
        migrations.AlterField(
            model_name="bridgesettings",
            name="oauth_enabled",
            field=models.BooleanField(
                default=False,
                help_text="Lets a client sign in to MCP with OAuth, through the tunnel too. You approve each sign-in. Turning it off ends them all.",
                verbose_name="OAuth",
            ),
        ),
        migrations.RunPython(end_grants, migrations.RunPython.noop),
    ]
