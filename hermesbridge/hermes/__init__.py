"""The Hermes installation on this machine."""

from hermesbridge.hermes.api import DEFAULT_API_PORT, api_setting, gateway, multiplex_keys, profile_key, serves
from hermesbridge.hermes.homes import (
    INSTALL,
    active_profile_home,
    config,
    default_home,
    dotenv,
    home,
    home_of,
    profiles,
    root_home,
    terminal_elsewhere,
)
from hermesbridge.hermes.installation import binary, child_environment, run

__all__ = [
    "DEFAULT_API_PORT",
    "INSTALL",
    "active_profile_home",
    "api_setting",
    "binary",
    "child_environment",
    "config",
    "default_home",
    "dotenv",
    "gateway",
    "home",
    "home_of",
    "multiplex_keys",
    "profile_key",
    "profiles",
    "root_home",
    "run",
    "serves",
    "terminal_elsewhere",
]
