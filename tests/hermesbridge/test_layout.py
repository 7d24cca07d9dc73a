"""The core knows no app by name."""

import re

from tests.support.processes import CHECKOUT


def test_only_the_settings_name_an_app():
    # `identity` is also a client group, and the `a2a_` error codes are public.
    naming = re.compile(r"""["'/](a2a|molecule)\b|molecule_|["'](tools|identity)\.\w""")
    files = [file for file in (CHECKOUT / "hermesbridge").rglob("*.py") if "migrations" not in file.parts]
    assert [file.name for file in files if naming.search(file.read_text(encoding="utf-8"))] == ["settings.py"]
