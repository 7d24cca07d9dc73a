"""Every name that the manual shows, one a line. tests/docs holds the reference and the error codes to the source."""

import argparse
import json
import re

from tests.support.processes import CHECKOUT


def public_names():
    return sorted({*_commands(), *_settings(), *_tools(), *_routes(), *_error_codes()})


def _commands():
    from django.core.management import get_commands, load_command_class

    for name, app in get_commands().items():
        if not app.startswith("django."):
            load_command_class(app, name).add_arguments(parser := argparse.ArgumentParser())
            yield from _usage(f"command {name}", parser)


def _usage(command, parser):
    actions = parser._actions[1:]
    yield f"{command} requires {[action.dest for action in actions if action.required]}"
    for action in actions:
        yield from (f"{command} {word}" for word in (*action.option_strings, *(action.choices or ())))
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from _usage(f"{command} {word}", inner)


def _settings():
    from hermesbridge import config

    return (f"setting {key} = {json.dumps(field.get_default())}" for key, field in config.fields().items())


def _tools():
    from hermesbridge import hooks

    for tool in hooks.tools:
        schema = tool.input_schema
        yield f"tool {tool.name} in {tool.group} requires {sorted(schema.get('required', ()))}"
        for name, argument in schema.get("properties", {}).items():
            yield f"tool {tool.name} {name}: {argument.get('type')} = {json.dumps(argument.get('default'))}"
            yield from (f"tool {tool.name} {name} takes {choice}" for choice in argument.get("enum", ()))


def _routes():
    from a2a.protocol.server import methods
    from hermesbridge import hooks
    from hermesbridge.urls import api as rest
    from molecule.urls import api as molecule

    yield from (f"route {policy.path}" for policy in hooks.routes if policy.path)
    yield from (f"route /a2a/rpc {name}" for name in methods.BY_NAME)
    for api, prefix in ((rest, "/api/v1/"), (molecule, "/a2a/")):
        for path, operations in api.get_openapi_schema(path_prefix=prefix)["paths"].items():
            yield from (f"route {method.upper()} {path}" for method in operations)


def _error_codes():
    """From the page that tests/docs holds to the source."""
    page = (CHECKOUT / "docs" / "troubleshooting.md").read_text(encoding="utf-8")
    first_cells = " ".join(re.findall(r"^\| ([^|]+)\|", page, re.MULTILINE))
    return (f"error {code}" for code in re.findall(r"`([a-z][a-z0-9_]+)`", first_cells))
