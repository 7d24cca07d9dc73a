"""Utilities that use no Django. The relay imports some, so this file stays empty."""
