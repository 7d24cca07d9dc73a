"""Writes docs/reference.md from the product's own declarations: `make reference`."""

import argparse
import json
import os
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference.md"

INTRODUCTION = """\
# Reference

[Commands](#commands) · [Settings](#settings) · [Tools](#tools) · [HTTP](#http)

`make reference` writes this page from the code, and a test fails if it is out of date.
"""
COMMANDS = """\
## Commands

Type `hermesbridge` before each, or in a checkout `.venv/bin/python manage.py`. Exit status 0 means success. Django's
own commands, such as `createsuperuser`, work too.

| Variable | Names |
|---|---|
| `HERMESBRIDGE_HOME` | The [data folder](architecture.md#the-data-folder). By default in your user data folder. |
| `HERMES_HOME` | Hermes's home. By default `~/.hermes`, and on Windows `%LOCALAPPDATA%\\hermes`. |
"""
SETTINGS = """\
## Settings

Change one in the admin, or with `config set KEY VALUE`. It applies to the next call, unless it says otherwise. A list
is typed with commas, as lines or as JSON, and `config add` and `config remove` change one item. Only `config reveal`
shows a secret.
"""
TOOLS = """\
## Tools

A client has the tools of its groups, as far as the switches allow. A result is one content block: text from `read`
and `find`, a picture from `view_image`, and from the rest a JSON object with `"ok": true`. A failure is this, with
`isError` unless the client has soft errors. [Troubleshooting](troubleshooting.md) lists the codes.

```json
{"ok": false, "error": {"code": "read_only", "message": "…"}, "retryable": false}
```

An unknown argument is an error, and over-long input is refused, never cut. For the results and bounds, see
[the workbench](workbench.md), [commands](commands.md), [undo](undo.md), [workers](workers.md),
[delegation](delegation.md) and [kanban](kanban.md).
"""
HTTP = """\
## HTTP

A body may have 1 MiB. A token goes in `Authorization: Bearer TOKEN`.

| Path | Serves | Token | Through the tunnel |
|---|---|---|---|
| `/mcp` | MCP's Streamable HTTP, stateless | Header, or `/TOKEN/mcp` | Yes |
| `/a2a/rpc` | [A2A](a2a.md) | Header, or `/TOKEN/a2a/rpc` | Yes |
| `/.well-known/agent-card.json` | The agent card | None | Yes |
| `/.well-known/oauth-protected-resource/mcp` | With `oauth_enabled`, where to sign in | None | Yes |
| `/.well-known/oauth-authorization-server` | With `oauth_enabled`, what [OAuth](oauth.md) offers | None | Yes |
| `/oauth/authorize`, `/oauth/register`, `/oauth/token`, `/oauth/revoke` | With `oauth_enabled`, OAuth | None | Yes |
| `/health` | `{"ok": true}` | None | Yes |
| `/api/v1/` | REST, described by `/api/v1/openapi.json` | Header | No |
| `/hermes/tool` | The plugin, for [a task's tools](delegation.md#what-a-task-can-do) | A task's | No |
| `/admin/`, `/static/` | [The admin](admin.md) | A sign-in | No |

[Molecule](molecule.md) has a port of its own, with `POST /a2a/inbound` and `GET /a2a/health`.

### REST

Under `/api/v1/`. A failure has the same body as a tool's, with an HTTP status of 400 or more.
"""


def table(header, rows):
    def line(cells):
        return "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)]) + "\n"


def commands():
    from django.core.management import get_commands, load_command_class

    # The relay runs before Django loads, so it is none of Django's commands.
    note = "`--follow-cwd`: If it starts inside one of the client's roots, relative paths mean that folder."
    yield "`stdio --client NAME [--follow-cwd]`", f"Serve MCP on stdin and stdout, as one client.<br>{note}"
    yield "`help [--all]`", "List the bridge's commands.<br>`--all`: Django's too"
    yield "`version`", "Print the version."
    for name, app in get_commands().items():
        if not app.startswith("django."):
            command, parser = load_command_class(app, name), argparse.ArgumentParser()
            command.add_arguments(parser)
            yield from usages(name, parser, command.help)


def usages(name, parser, purpose):
    words, notes = [name], []
    for action in parser._actions[1:]:
        if isinstance(action, argparse._SubParsersAction):
            for choice in action._choices_actions:
                yield from usages(f"{name} {choice.dest}", action.choices[choice.dest], choice.help)
            if action.required:
                return
            continue
        value = [] if action.nargs == 0 else [action.metavar or action.dest.upper()]
        word = " ".join(action.option_strings[:1] + value)
        words.append(word if action.required else f"[{word}]")
        if note := action.help or ", ".join(action.choices or ()):
            notes.append(f"<br>`{word}`: {note}")
    yield f"`{' '.join(words)}`", f"{purpose[0].upper()}{purpose[1:].rstrip('.')}.{''.join(notes)}"


def settings():
    from django.core.validators import MaxValueValidator, MinValueValidator

    from hermesbridge import config

    for key, field in config.fields().items():
        default = field.get_default()
        shown = default.split() if isinstance(default, str) else [json.dumps(default)]
        limits = [v.limit_value for v in field._validators if isinstance(v, MinValueValidator | MaxValueValidator)]
        allowed = " to ".join(f"{limit:,}" for limit in limits) or ", ".join(f"`{c}`" for c, _ in field.choices or ())
        yield f"`{key}`", ", ".join(f"`{w}`" for w in shown), f"{field.help_text} {allowed and f'Takes {allowed}.'}"


def arguments(schema):
    for name, argument in schema.get("properties", {}).items():
        kind = ", ".join(f"`{choice}`" for choice in argument.get("enum", ())) or argument.get("type", "")
        bounds = {"minimum": "from {:,}", "maximum": "up to {:,}", "maxLength": "up to {:,} characters"}
        bounds["maxItems"] = "up to {:,} items"
        kind = ", ".join([kind, *(words.format(argument[key]) for key, words in bounds.items() if key in argument)])
        default = f"`{json.dumps(argument['default'])}`" if "default" in argument else ""
        yield (
            f"`{name}`",
            kind,
            "required" if name in schema.get("required", ()) else default,
            argument.get("description", ""),
        )


def tools():
    from hermesbridge import hooks
    from hermesbridge.models import Group

    for tool in sorted(hooks.tools, key=lambda tool: (list(Group).index(tool.group), tool.name)):
        yield f"### `{tool.name}`\n\nGroup `{tool.group}`. {' '.join(tool.description.split())}\n"
        if rows := list(arguments(tool.input_schema)):
            yield table(("Argument", "Takes", "Default", "Note"), rows)


def routes():
    from hermesbridge.urls import api

    for path, methods in sorted(api.get_openapi_schema(path_prefix="/")["paths"].items()):
        for method, route in methods.items():
            query = ", ".join(f"`{each['name']}`" for each in route["parameters"] if each["in"] == "query")
            yield (
                f"`{method.upper()} {path.lstrip('/')}`",
                query,
                route.get("description") or f"{route['summary'].capitalize()}.",
            )


def text():
    return "\n".join(
        [
            INTRODUCTION,
            COMMANDS,
            table(("Command", "Does"), sorted(commands())),
            SETTINGS,
            table(("Key", "Default", "Meaning"), settings()),
            TOOLS,
            *tools(),
            HTTP,
            table(("Route", "Query", "Does"), routes()),
        ]
    )


if __name__ == "__main__":
    import django

    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    PAGE.write_text(text(), encoding="utf-8", newline="\n")
