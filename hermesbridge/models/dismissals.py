"""What the owner has taken off the dashboard's list."""

from django.db import models
from django.utils import timezone


class Dismissal(models.Model):
    key = models.CharField(max_length=200, unique=True)
    at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.key
