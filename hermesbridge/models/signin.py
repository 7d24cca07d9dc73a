"""One-time links that sign the owner in to the admin."""

from django.db import models


class SignInLink(models.Model):
    code_hash = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Sign-in link, good until {self.expires_at}"
