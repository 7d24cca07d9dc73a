"""Writes docs/reference.md from its template and the product's own declarations: `make reference`."""

import argparse
import json
import os
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference.md"
TEMPLATE = Path(__file__).with_name("reference_template.md")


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
    page = TEMPLATE.read_text(encoding="utf-8")
    parts = {
        "commands": table(("Command", "Does"), sorted(commands())),
        "settings": table(("Key", "Default", "Meaning"), settings()),
        "tools": "\n".join(tools()),
        "routes": table(("Route", "Query", "Does"), routes()),
    }
    for name, part in parts.items():
        page = page.replace("{{" + name + "}}\n", part)
    return page


if __name__ == "__main__":
    import django

    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    PAGE.write_text(text(), encoding="utf-8", newline="\n")
