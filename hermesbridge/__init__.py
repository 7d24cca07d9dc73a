"""Hermes Bridge. It is an application: no module, class or function in it is a public Python API."""

__version__ = "0.3.0"
