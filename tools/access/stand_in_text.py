"""What clients see in place of a hidden file. It says what it is, so that no copy of it passes for the real one."""

import io
import os
import re

from dotenv.parser import parse_stream

from hermesbridge.lib import secret_shapes
from tools.access import secret_content
from tools.fs.paths import fold

MARK = "Hermes Bridge hides"
MAX_NAMES = 500

HIDDEN = f"# This is a stand-in: {MARK} the real file, which is protected.\n"
FOLDER = f"This is a stand-in: {MARK} what is in the real folder, which is protected.\n"
_NAMES_FOLLOW = "# These are the names in it. The real file has their values.\n"
_EMPTIED = f"This is a stand-in: {MARK} the tokens and passwords that the real file has."

_ENV_FILE = re.compile(r"\.env([.-].*)?|.*\.env|\.dev\.vars(\..*)?")
_NAME = re.compile(r"[A-Za-z_][\w.-]{0,79}", re.ASCII)


def is_an_env_file(real: str) -> bool:
    return bool(_ENV_FILE.fullmatch(fold(os.path.basename(real))))


def of_hidden_file(real: str) -> str:
    if not is_an_env_file(real):
        return HIDDEN
    names = _names_in(secret_content.decoded(secret_content.read(real)))[:MAX_NAMES]
    if not names:
        return HIDDEN
    return HIDDEN + _NAMES_FOLLOW + "".join(f"# {name}=\n" for name in names)


def of_settings(real: str) -> str:
    text = secret_content.without_secrets(secret_content.decoded(secret_content.read(real)))
    name = fold(real)
    if not text.endswith("\n"):
        text += "\n"
    if name.endswith(".json"):  # It has no comments.
        return re.sub(r"\A(\s*\{)(?=\s*\")", rf'\1"//": "{_EMPTIED}",', text)
    if name.endswith((".xml", "nuget.config")):
        return f"{text}<!-- {_EMPTIED} -->\n"
    return f"{text}# {_EMPTIED}\n"


def _names_in(text: str) -> list[str]:
    """List the variables of an env file. The last line of a key that was pasted in bare can look like one."""
    names = []
    for binding in parse_stream(io.StringIO(secret_shapes.redact(text))):
        if binding.key and binding.value is not None and _NAME.fullmatch(binding.key):
            is_padding = not binding.value.strip("=") and not (binding.key.isupper() or binding.key.islower())
            if not is_padding:
                names.append(binding.key)
    return list(dict.fromkeys(names))
