"""The ids in the workbench's replies that name a record."""

from hermesbridge.links import IdField, fields
from tools.models import Change, Process

fields.add(IdField("session_id", Process))
fields.add(IdField("change_id", Change))
