from typing import Any

from django.core.management import CommandParser

from hermesbridge import reach
from hermesbridge.auth import clients, tokens
from hermesbridge.auth.oauth import discovery, grants, pairing
from hermesbridge.lib import program
from hermesbridge.management.base import BridgeCommand, add_json, local_time
from hermesbridge.models import BridgeSettings, OAuthGrant
from hermesbridge.storage import data_folder


class Command(BridgeCommand):
    help = "Let an app sign in to MCP with OAuth, and list or revoke those that have."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("open", help="let apps ask to sign in, for ten minutes")
        actions.add_parser("close", help="close pairing early, and drop the sign-ins that wait")
        approve = actions.add_parser("approve", help="let the app whose sign-in page shows CODE act as a client")
        approve.add_argument("code")
        approve.add_argument("--client", required=True, metavar="NAME", help="whose groups, roots and limits it gets")
        add_json(actions.add_parser("list", help="show the grants, and the sign-ins that wait"))
        actions.add_parser("revoke", help="end a grant, its tokens and its open calls").add_argument("id")

    def handle(self, *args: Any, action: str = "", **options: Any) -> None:
        if action == "open":
            self._open()
        elif action == "close":
            pairing.end()
            self.say("Pairing is closed.")
        elif action == "approve":
            self._approve(options["code"], options["client"])
        elif action == "revoke":
            grants.revoke(grant := grants.numbered(options["id"]))
            self.say(f"Revoked grant {grant.pk}: {grant}.")
        elif options.get("json"):
            self.say_json([_as_json(grant) for grant in grants.current()])
        else:
            self._list()

    def _open(self) -> None:
        self.say(f"Pairing is open for ten minutes, until {local_time(pairing.begin())}.")
        if tunnel := BridgeSettings.load().tunnel_host:
            self.say(f"Give the app this address: https://{tunnel}{discovery.RESOURCE}")
        elif data_folder.running_server():
            self.say(f"There is no tunnel. Give an app on this machine: {tokens.local_url()}{discovery.RESOURCE}")
        self.say(f"Its sign-in page shows a code. Then run `{program.NAME} oauth approve CODE --client NAME`.")
        if not data_folder.running_server():
            self.stderr.write(f"The server is not running. Start it with `{program.NAME} runserver` first.")

    def _approve(self, code: str, name: str) -> None:
        grant = pairing.approve(code, clients.named(name))
        self.say(f"Approved grant {grant.pk}: {grant}. Its access goes to {grant.redirect_host}.")
        for phrase in reach.describe(grant.client):
            self.say(f"  It {phrase}.")
        if caution := grants.caution(grant):
            self.say(caution)
        self.say(f"If that is not the app that you meant, run `{program.NAME} oauth revoke {grant.pk}`.")

    def _list(self) -> None:
        self.table(map(_as_row, grants.current()), f"There are no grants. `{program.NAME} oauth open` starts one.")
        if until := pairing.open_until():
            self.say(f"Pairing is open until {local_time(until)}.")
        for request in pairing.waiting():
            self.say(f"Waiting for its code: {request}.")


def _as_row(grant: OAuthGrant) -> list[str]:
    approved = f"approved {local_time(grant.created_at)}"
    return [str(grant.pk), grant.client.name, str(grant.app), grant.redirect_host, approved, grants.caution(grant)]


def _as_json(grant: OAuthGrant) -> dict[str, Any]:
    return {
        "id": grant.pk,
        "client": grant.client.name,
        "app": grant.app.name,
        "redirect_host": grant.redirect_host,
        "resource": grant.resource,
        "created_at": grant.created_at.isoformat(),
        "expires_at": grant.expires_at.isoformat(),
    }
