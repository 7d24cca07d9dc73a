"""What the parent process of `forking` imports. It opens no database, and starts no thread and no event loop."""

import gc
import os
from importlib import import_module

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "hermesbridge.settings"
django.setup()

for name in ("hermesbridge.management.runner", "hermesbridge.asgi", "hermesbridge.urls", "twisted.web.http"):
    import_module(name)
gc.freeze()
