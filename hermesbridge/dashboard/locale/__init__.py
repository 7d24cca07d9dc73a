"""How the admin writes dates: see `FORMAT_MODULE_PATH`."""
