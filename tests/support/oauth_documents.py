"""Run as a script, this is `manage.py` with made-up metadata documents for real clients, so that none is fetched."""

import sys
from pathlib import Path

DOCUMENTS = {
    "https://chatgpt.com/oauth/codex/client.json": {
        "client_name": "Codex",
        "redirect_uris": ["http://127.0.0.1/callback"],
    },
    "https://claude.ai/oauth/claude-code-client-metadata": {
        "client_name": "Claude Code",
        "redirect_uris": ["http://localhost/callback"],
    },
}


def main():
    sys.path[0] = str(Path(__file__).parents[2])
    import django

    from hermesbridge import cli

    def setup_with_documents(*arguments, **options):
        setup(*arguments, **options)
        from hermesbridge.auth.oauth import loader

        loader.load()
        from oauth2_provider.cimd import SafeMetadataFetcher

        SafeMetadataFetcher.fetch = lambda _, address: ({"client_id": address, **DOCUMENTS[address]}, 300)

    setup, django.setup = django.setup, setup_with_documents
    cli.main()


if __name__ == "__main__":
    main()
