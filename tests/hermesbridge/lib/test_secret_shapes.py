import json

import pytest

from hermesbridge.auth.tokens import new_token
from hermesbridge.lib.secret_shapes import redact, secrets_in
from tests.support.made_up import github_token, letters, private_key

TOKENS = {
    "ours": new_token(),
    "github": github_token(),
    "github, fine-grained": "github" + "_pat_" + letters(82),
    "gitlab": "glpat" + "-" + letters(20),
    "aws": "AK" + "IA" + "QW3RTY7UIOP2ASDF",
    "anthropic": "sk-ant" + "-api03-" + letters(95),
    "openai": "sk-" + "proj-" + letters(120),
    "google": "AI" + "za" + letters(35),
    "slack": "xox" + "b-1234567890-" + letters(36),
    "stripe": "sk_" + "live_" + letters(24),
    "npm": "npm" + "_" + letters(36),
    "pypi": "pypi" + "-AgE" + letters(150),
    "hugging face": "hf" + "_" + letters(34),
}
HEADER = private_key().splitlines()[0]


@pytest.mark.parametrize("kind", TOKENS)
@pytest.mark.parametrize(
    "around", ["{}", "TOKEN={}\n", '{{"a": "b\\n{}"}}', "https://me:{}@example.com", "@@\n+{}\n", "@@\n-{}\n"]
)
def test_a_token_is_found_and_taken_out(kind, around):
    text = around.format(TOKENS[kind])
    assert secrets_in(text)
    assert redact(text) == around.format("[secret]")


@pytest.mark.parametrize(
    "text",
    [
        private_key(),
        private_key(kind=""),
        private_key().replace("\n", "\r\n"),
        private_key().replace("\n", "\n    "),
        private_key(kind="RSA ").replace("\n", "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0F\n\n", 1),
        json.dumps({"private_key": private_key()}),
    ],
    ids=["plain", "pkcs8", "crlf", "indented", "encrypted", "json"],
)
def test_a_private_key_is_found_and_taken_out(text):
    assert secrets_in(text)
    assert not any(line in redact(text) for line in private_key().splitlines()[1:-1])


@pytest.mark.parametrize("sign", "+-")
@pytest.mark.parametrize("headers", ["", "Proc-Type: 4,ENCRYPTED\n\n"])
def test_a_private_key_in_a_diff_is_found_and_taken_out(sign, headers):
    key = private_key().replace("\n", f"\n{headers}", 1)
    diff = "".join(f"{sign}{line}\n" for line in key.splitlines()) + " kept\n"
    assert secrets_in(diff)
    assert redact(diff) == f"{sign}[secret]\n kept\n"


@pytest.mark.parametrize(
    "text",
    [
        f'START = b"{HEADER}"\n',
        f"{HEADER}\n...\n",
        private_key().replace("PRIVATE", "PUBLIC"),
        "AK" + "IAIOSFODNN7EXAMPLE",
        "ghp" + "_" + "x" * 36,
        "task-" + letters(48),
        letters(30) + TOKENS["aws"],
        letters(30) + "+" + TOKENS["aws"],
        "npm_config_registry hf_hub_download",
    ],
)
def test_what_only_resembles_one_is_left_alone(text):
    assert not secrets_in(text)
    assert redact(text) == text
