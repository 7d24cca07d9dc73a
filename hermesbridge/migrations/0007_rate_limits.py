import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("hermesbridge", "0006_oauth_metadata_hosts"),
    ]

    operations = [
        # The clients that exist already get 0, which is no limit.
        migrations.AddField(
            model_name="client",
            name="rate_limit",
            field=models.PositiveIntegerField(
                blank=True,
                default=0,
                help_text="The most calls a minute, or 0 for no limit. Empty means 1,200 for a remote client, and no limit for another.",
                null=True,
                validators=[django.core.validators.MaxValueValidator(1000000)],
            ),
            preserve_default=False,
        ),
    ]
