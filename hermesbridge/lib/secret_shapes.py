"""What private keys and the tokens of well-known services look like.

A shape belongs here only if ordinary text does not have it by chance, since a file that holds one is hidden from
clients. So a key needs its body, and a token its maker's prefix and length.
"""

import re

REDACTED = "[secret]"

_TOKENS = {
    "Hermes Bridge": r"hb_[\w-]{43}(?![\w-])",
    "GitHub": r"gh[pousr]_[A-Za-z0-9]{36,255}|github_pat_\w{60,255}",
    "GitLab": r"gl(?:pat|dt|rt|ptt)-[\w-]{20,255}",
    "AWS": r"A[KS]IA[A-Z2-7]{16}(?![\w+/-])",
    "Anthropic": r"sk-ant-[a-z]{3,5}\d\d-[\w-]{40,255}",
    "OpenAI": r"sk-(?:proj|svcacct|admin)-[\w-]{40,255}|sk-[A-Za-z0-9]{48}(?![\w-])",
    "OpenRouter": r"sk-or-v1-[0-9a-f]{64}",
    "Google": r"AIza[\w-]{35}(?![\w+/-])|GOCSPX-[\w-]{28}|ya29\.[\w.-]{50,2048}",
    "Slack": r"xox[abeprs]-\d{1,15}-[A-Za-z0-9-]{20,255}|xapp-\d-[A-Za-z0-9-]{30,255}",
    "Stripe": r"sk_live_[A-Za-z0-9]{24,255}|rk_live_[A-Za-z0-9]{24,255}|whsec_[A-Za-z0-9]{32,255}",
    "npm": r"npm_[A-Za-z0-9]{36}(?!\w)",
    "PyPI": r"pypi-AgE[\w-]{50,1024}",
    "RubyGems": r"rubygems_[0-9a-f]{48}",
    "Hugging Face": r"hf_[A-Za-z0-9]{34}(?!\w)",
    "Groq": r"gsk_[A-Za-z0-9]{52}",
    "xAI": r"xai-[A-Za-z0-9]{80}",
    "SendGrid": r"SG\.[\w-]{22}\.[\w-]{43}",
    "DigitalOcean": r"do[opr]_v1_[0-9a-f]{64}",
    "Docker Hub": r"dckr_pat_[\w-]{27,255}",
    "Vault": r"hvs\.[\w-]{24,1024}",
    "Shopify": r"shp(?:at|ca|pa|ss)_[0-9a-f]{32}",
    "Tailscale": r"tskey-[a-z]{3,7}-[A-Za-z0-9]{8,24}-[A-Za-z0-9]{20,255}",
    "age": r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
}

# In JSON and in an env file, a key's line breaks are written as \n. An encrypted key has headers before its body.
# In a diff, each line begins with a sign.
_BREAK = r"(?:\n[+-]|\s|\\{1,2}[rn])"
_KEY = (
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    rf"(?:{_BREAK}{{1,80}}+[A-Za-z-]{{1,20}}: [^\r\n\\]{{0,200}}+){{0,4}}{_BREAK}{{0,80}}+"
    r"[A-Za-z0-9+/]{40}(?:[A-Za-z0-9+/=\s\\]++|(?<=\n)-(?!----END))*+(?:-----END [A-Z0-9 ]{1,40}-----)?"
)
_PUTTY_KEY = r"Private-Lines: \d{1,3}\s{1,2}-?[A-Za-z0-9+/]{40}(?:[A-Za-z0-9+/=\s]++|(?<=\n)-)*+"

# Each branch starts with a letter, not with a test of what came before, which lets `re` skip ahead.
_SECRET = re.compile("|".join([_KEY, _PUTTY_KEY, *_TOKENS.values()]), re.ASCII)
_PLACEHOLDER = re.compile(r"EXAMPLE|(?i:x{8}|your[_-])|0{12}")
_INSIDE_A_WORD = re.compile(r"(?<=[A-Za-z0-9+])(?<!^\+)(?<!\\[nrt])(?<!%3[AD])(?<!%20)[A-Za-z]", re.MULTILINE)


def secrets_in(text: str) -> set[str]:
    """Give each private key and known kind of token, without white space, so that line ends do not matter.

    The time taken is linear in the text's length.
    """
    return {"".join(found[0].split()) for found in _SECRET.finditer(text) if _is_real(found)}


def redact(text: str) -> str:
    """Put `REDACTED` in the place of each private key and each known kind of token."""
    return _SECRET.sub(_replacement, text)


def _replacement(found: re.Match[str]) -> str:
    if _is_real(found):
        return REDACTED
    return found[0]


def _is_real(found: re.Match[str]) -> bool:
    """Rule out the placeholders of manuals, and a chance match in the middle of a word or of encoded data."""
    if found[0].startswith(("-----", "Private-Lines")):
        return True
    return not _PLACEHOLDER.search(found[0]) and not _INSIDE_A_WORD.match(found.string, found.start())
