"""The id in delegation's replies that names a record."""

from a2a.models import Task
from hermesbridge.links import IdField, fields

fields.add(IdField("bridge_task_id", Task, "public_id"))
