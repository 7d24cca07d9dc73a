import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("hermesbridge", "0012_confined_tasks"),
    ]

    operations = [
        migrations.CreateModel(
            name="Dismissal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=200, unique=True)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.AlterModelOptions(
            name="oauthaccesstoken",
            options={"verbose_name": "OAuth access token"},
        ),
        migrations.AlterModelOptions(
            name="oauthcode",
            options={"verbose_name": "OAuth code"},
        ),
        migrations.AlterModelOptions(
            name="oauthrefreshtoken",
            options={"verbose_name": "OAuth refresh token"},
        ),
        migrations.AlterModelOptions(
            name="oauthrequest",
            options={"verbose_name": "OAuth sign-in"},
        ),
    ]
