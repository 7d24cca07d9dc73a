from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

from django.core.management import CommandParser

from hermesbridge import doctor, hooks, reach
from hermesbridge.auth import clients, tokens
from hermesbridge.errors import BridgeError
from hermesbridge.gate import restarts
from hermesbridge.lib import program
from hermesbridge.management.base import BridgeCommand
from hermesbridge.models import Client, Group
from hermesbridge.models.clients import REMOTE_RATE_LIMIT
from hermesbridge.storage import data_folder


class Command(BridgeCommand):
    help = "Manage the programs that may call the bridge."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        _add_terms(actions.add_parser("add", help="make a client and write its token to the data folder"))
        _add_terms(actions.add_parser("set", help="change what is named, and leave the rest as it is"))
        actions.add_parser("list", help="show every client")
        limit = actions.add_parser("limit", help="set its rate limit")
        limit.add_argument("name")
        limit.add_argument("calls", type=int, help="the most calls a minute, or 0 for no limit")
        for action, purpose in (
            ("url", "print its MCP address, which holds its token"),
            ("rotate", "give it a new token"),
            ("revoke", "shut it out"),
        ):
            actions.add_parser(action, help=purpose).add_argument("name")

    def handle(self, *args: Any, action: str = "", name: str = "", **options: Any) -> None:
        if action == "add":
            self._add(name, options)
        elif action == "set":
            self._set(clients.named(name), options)
        elif action == "list":
            rows = ((client.name, _terms(client), _last_seen(client)) for client in Client.objects.all())
            self.table(rows, f"There are no clients. `{program.NAME} client add NAME` makes one.")
        elif action == "limit":
            clients.change(client := clients.named(name), rate_limit=options["calls"])
            terms = f"may make {_rate(client)}" if client.rate_limit else "has no rate limit"
            self.say(f"Client {client} {terms}.")
        elif action == "url":
            self.say(tokens.url_of(clients.named(name)))
        elif action == "rotate":
            tokens.refuse_if_revoked(client := clients.named(name))
            for grant in clients.rotate(client):
                self.say(f"The app “{grant.app}” is signed out, and must be paired again.")
            self.say(f"The old token no longer works. The new one is in {data_folder.token_file(client.name)}")
        else:
            clients.revoke(clients.named(name))
            self.say(f"Revoked client {name}.")

    def _add(self, name: str, options: dict[str, Any]) -> None:
        is_known = clients.find(name) is not None
        client = clients.add(name, _groups(options), **options)
        self.say(f"Added client {client} ({_terms(client)}). Its token is in {data_folder.token_file(client.name)}")
        if is_known:
            self.say("It had been revoked. It keeps the limits that it had, and has no extra right that was not named.")
        for line in (*(f"  It {phrase}." for phrase in reach.describe(client)), *doctor.remarks_on(client).values()):
            self.say(line)

    def _set(self, client: Client, options: dict[str, Any]) -> None:
        _add_terms(parser := ArgumentParser())
        if all(options[flag] is None for flag in vars(parser.parse_args([client.name])) if flag != "name"):
            raise BridgeError(
                "invalid_flag", "Nothing to change was named.", f"`{program.NAME} client set --help` lists the flags."
            )
        before, tools = reach.measure(), restarts.tool_lists()
        clients.change(client, _groups(options), **options)
        self.say(f"Changed client {client} ({_terms(client)}).")
        for line in filter(None, (*reach.report(before), *doctor.remarks_on(client).values(), restarts.advice(tools))):
            self.say(line)


def _add_terms(parser: ArgumentParser) -> None:
    parser.add_argument("name")
    parser.add_argument("--allow", metavar="GROUPS", help=f"any of {','.join(Group)}; a new client has workbench")
    for switch, purpose in (
        ("--read-only", "no patches, commands, downloads or workers, also for its tasks"),
        ("--remote", "accept it through the tunnel too"),
        ("--ask-in-client", "let its own user answer its approvals, in its own prompt"),
    ):
        parser.add_argument(switch, action=BooleanOptionalAction, help=purpose)
    parser.add_argument(
        "--rate-limit",
        type=int,
        metavar="CALLS",
        help=f"the most calls a minute, or 0 for no limit; by default {REMOTE_RATE_LIMIT} if it is remote",
    )
    for option in hooks.client_options:
        option.add_arguments(parser)


def _groups(options: dict[str, Any]) -> list[Group] | None:
    if options["allow"] is None:
        return None
    return clients.parse_groups(options["allow"])


def _terms(client: Client) -> str:
    flags = {"read-only": client.read_only, "remote": client.remote, _rate(client): client.calls_a_minute > 0}
    flags |= {"asks in the client": client.ask_in_client, "revoked": client.revoked}
    return "; ".join([",".join(client.groups) or "no groups", *(flag for flag, on in flags.items() if on)])


def _rate(client: Client) -> str:
    return f"{client.calls_a_minute:,} calls a minute"


def _last_seen(client: Client) -> str:
    return f"last seen {client.last_seen:%Y-%m-%d %H:%M} UTC" if client.last_seen else "never seen"
