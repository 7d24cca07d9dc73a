"""`import_config` for ChatBridge's chatbridge.yaml, and the token beside it.

ChatBridge split its file line by line, so what its users wrote is not always YAML. It had no sandbox either, so the
import guesses from each rule's words what the sandbox will deny it, and says so.
"""

import json
import ntpath
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hermesbridge import config
from hermesbridge.auth import clients, tokens
from hermesbridge.connect import setup
from hermesbridge.errors import BridgeError
from hermesbridge.formats import nodes
from hermesbridge.formats.nodes import Node
from hermesbridge.formats.trees import FormatError
from hermesbridge.importer import Importer, Job
from hermesbridge.lib import program
from hermesbridge.lib.text import SWITCH_WORDS, clip
from hermesbridge.models import Client, Group
from tools.access import roots
from tools.commands import rules
from tools.models import Root
from tools.shell import syntax

_PACKAGE_WORK = "install i ci add update upgrade outdated audit publish fetch download sync lock dlx pip get mod"
_SERVING = "start dev serve runserver"
_NETWORK_ALWAYS = "curl wget gh glab ssh scp rsync ping npx bunx uvx mvn gradle gradlew aws az gcloud kubectl terraform"
_NETWORK_WITH = {
    "git": "clone fetch pull push ls-remote submodule",
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun", "pip", "pipx", "uv", "poetry", "go", "gem"), _PACKAGE_WORK),
    **dict.fromkeys(("cargo", "dotnet", "bundle", "composer", "flutter"), f"{_PACKAGE_WORK} build restore"),
}
_NO_SANDBOX = "docker docker-compose podman sudo doas systemctl launchctl apt apt-get dnf brew hermes open xdg-open"

_FREE_TEXT = re.compile(
    r"^((?:approved.roots|exec.allowlist|hermes.bin|worker.(?:argv|model|provider))[ \t]*:)[ \t]*"
    # Not a value that YAML continues on the next line.
    r"([^\s#\[|>].*)$(?!\n[ \t]+[^\s#])",
    re.IGNORECASE | re.MULTILINE,
)
_NO_SPACE = re.compile(r"^([A-Za-z_]+[ \t]*:)(?=\S)", re.MULTILINE)
_WINDOWS_PATH = re.compile(r'"[A-Za-z]:\\(?!\\)[^"\n]*"')
_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_ONE_SCALAR = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*'|~|null)\s*(?:#.*)?""")
CLIENT = "chatbridge"
MAX_LISTED = 500
_SETTINGS = (
    *("read_only", "allow_patch", "allow_exec", "allow_save", "tunnel_host", "hermes_bin"),
    *("agents_enabled", "agents_max_workers", "worker_provider", "worker_model"),
)
_SHUT = {"read_only": True, "allow_patch": False, "allow_exec": False, "allow_save": False, "agents_enabled": False}
"""The value of each switch that lets clients do less."""
_OWN_KEYS = ("approved_roots", "exec_allowlist", "worker_argv", *_SETTINGS)


def _needs_the_network(words: Sequence[str]) -> bool:
    name, rest = _program(words)
    if name in _NETWORK_WITH and not rest:
        return True
    return name in _NETWORK_ALWAYS.split() or bool(set(rest) & set(f"{_NETWORK_WITH.get(name, '')} {_SERVING}".split()))


def _needs_no_sandbox(words: Sequence[str]) -> bool:
    return _program(words)[0] in _NO_SANDBOX.split()


def _program(words: Sequence[str]) -> tuple[str, Sequence[str]]:
    """Give a program's name without its folder, version or suffix. For `python -m pip`, it is pip."""
    if len(words) > 2 and words[1] == "-m":
        words = words[2:]
    return re.sub(r"(?<![\d.])[\d.]*(\.(exe|cmd|bat))?\Z", "", ntpath.basename(words[0]).lower()), words[1:]


def as_yaml(text: str) -> str:
    """Give the same lines, with free text quoted and a Windows path's backslashes kept."""
    # Each free text adds three pieces: what comes before it, its key and its value.
    pieces = _FREE_TEXT.split(_NO_SPACE.sub(r"\1 ", text))
    for index in range(0, len(pieces), 3):
        pieces[index] = _escape_paths(pieces[index])
    for index in range(2, len(pieces), 3):
        escaped = _escape_paths(pieces[index])
        value = split(pieces[index], r"[ \t]#")[0]
        pieces[index] = " " + (escaped if _ONE_SCALAR.fullmatch(escaped) else json.dumps(value, ensure_ascii=False))
    return "".join(pieces)


def _escape_paths(text: str) -> str:
    return _WINDOWS_PATH.sub(lambda path: json.dumps(path[0][1:-1], ensure_ascii=False), text)


def split(text: str, separator: str) -> list[str]:
    """Split the text at a pattern, but not inside quotes. An apostrophe within a word opens none."""
    cuts = [found.span(1) for found in re.finditer(rf"(?<!\w){_QUOTED}|({separator})", text) if found[1]]
    starts, ends = [0, *(end for _, end in cuts)], [*(start for start, _ in cuts), len(text)]
    return [text[start:end].strip() for start, end in zip(starts, ends, strict=True)]


def unquote(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


def _recognises(root: Node) -> bool:
    return root.has(*_OWN_KEYS) or (root.has("port") and len(root.entries()) == 1)


def _apply(job: Job) -> None:
    """Adds and updates. A root, rule or client that the bridge has already keeps the terms that it has there."""
    job.expect(job.root, *_OWN_KEYS, "port")
    for setting in _SETTINGS:
        if job.root[setting].text():
            job.set(setting, job.root[setting])
    if (port := job.root["port"]).text() == "0":
        job.say("port 0 asks for any port, so the bridge keeps its own")
    elif port.text():
        job.set("port", port)
    if job.root["worker_argv"]:
        job.warn(
            "worker_argv is unsupported: a worker is always Hermes. Use hermes_bin, worker_provider and worker_model.",
            job.root["worker_argv"],
        )
    approved = [_import_root(job, node, path) for node, path in _listed(job.root["approved_roots"], ",")]
    for node, command in _listed(job.root["exec_allowlist"], ";"):
        _import_rule(job, node, command)
    _import_token(job, [root for root in dict.fromkeys(approved) if root])


def _unheeded(root: Node) -> Iterator[str]:
    now = config.show()
    for key, shut in _SHUT.items():
        if SWITCH_WORDS.get(root[key].text().lower()) is shut and now[key] is not shut:
            value = config.as_typed(shut)
            yield f"Its `{key}: {value}` DOES NOTHING. To apply it, run `{program.NAME} config set {key} {value}`."


def _listed(node: Node, separator: str) -> list[tuple[Node, str]]:
    if isinstance(node.value, list):
        found = [(item, item.text()) for item in node.value if item.text()]
    else:
        lines = node.text().splitlines()
        found = [(node, piece) for line in lines for piece in split(line, separator) if piece]
    if len(found) > MAX_LISTED:
        raise node.error(f"list {MAX_LISTED} at most")
    return found


def _import_root(job: Job, node: Node, text: str) -> Root | None:
    path = os.path.expanduser(unquote(text).replace("\0", "\ufffd"))
    if not (os.path.isabs(path) and os.path.isdir(path)):
        remedy = f"`{program.NAME} root add PATH` approves one."
        job.warn(f"root {clip(path, 300)} was left out: it is not the full path of a folder here. {remedy}", node)
        return None
    why = setup.too_wide(Path(path))
    if why and not roots.matching(path):
        job.warn(f"a root was left out: {why}. `{program.NAME} root add PATH` asks, and then approves it.", node)
        return None
    with job.at(node):
        root = roots.matching(path) or roots.approve(path, read_only=False)
    said = f"root {root}"
    if root.read_only:
        said += " (read-only)"
    if not root.enabled:
        said += " (turned off)"
    job.say(said)
    return root


def _import_rule(job: Job, node: Node, command: str) -> None:
    try:
        wanted = syntax.plain_words(command)
        rule = next(iter(rules.with_words(command)), None) or rules.add(command)
    except BridgeError as error:
        job.warn(f"rule {clip(command, 200)!r} was left out. {error.message}", node)
        return
    job.say(f"rule {rule}")
    if "\u00a0" in command:
        job.warn(f"rule {rule} holds a no-break space, which does not part words. Retype it in the admin.", node)
    again = f"{program.NAME} rule add {syntax.join([rule.command])}"
    if rule.sandbox and _needs_no_sandbox(wanted):
        job.warn(f"rule {rule} is likely to need no sandbox. If so, run `{again} --no-sandbox`.")
    elif rule.sandbox and not rule.network and _needs_the_network(wanted):
        job.warn(f"rule {rule} is likely to need the network. If so, run `{again} --network`.")
    if rules.is_a_shell(rule):
        job.warn(f"rule {rule}: {rules.SHELL_WARNING}")


def _import_token(job: Job, approved: list[Root]) -> None:
    """Last, since it writes the token's file, which no transaction takes back."""
    file = job.file.with_name("chatbridge.token")
    if not file.is_file():
        return
    try:
        token = nodes.decode(file.read_bytes()).strip() if file.stat().st_size < 2048 else ""
    except FormatError:
        token = ""
    remote = bool(job.root["tunnel_host"].text())
    client = clients.find(CLIENT)
    holder = Client.objects.filter(token_hash=tokens.digest(token)).first()
    if not re.fullmatch(r"[A-Za-z0-9_.~=+-]{16,}", token):
        job.warn(f"{file} was left out: a token needs 16 or more characters that fit in a URL.")
    elif holder and not holder.revoked:
        if holder == client:
            holder.remote = remote
            holder.save()
        said = f"client {holder} has the old token already"
        job.say(f"{said}; remote" if holder.remote else said)
    elif existing := holder or client:
        job.warn(f"{file} was left out, since client {existing} has been revoked or has another token.")
    else:
        # The old URL must not open roots that the old file did not name.
        limited = approved != list(Root.objects.all())
        if not job.dry_run:
            roots.grant(
                clients.add(CLIENT, [Group.WORKBENCH, Group.WORKERS], token=token, remote=remote),
                approved if limited else None,
            )
        terms = "workbench,workers"
        if remote:
            terms += "; remote"
        if limited:
            terms += "; only the roots above"
        job.say(f"client {CLIENT} ({terms}), with the old token: `{program.NAME} client url {CLIENT}` prints its URL")


IMPORTER = Importer("chatbridge.yaml", _recognises, _apply, normalise=as_yaml, unheeded=_unheeded)
