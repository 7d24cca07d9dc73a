"""Some files are run, or obeyed, by other programs without anyone asking them to. This module knows their names."""

from tools.fs.paths import fold

_FILES = {
    *(".envrc", ".mcp.json", "opencode.json", "opencode.jsonc", ".pre-commit-config.yaml", ".lazy.lua", ".nvim.lua"),
    *("lefthook.yml", "lefthook.yaml", ".lefthook.yml", "lefthook-local.yml", "mise.toml", ".mise.toml", ".exrc"),
    *(".dir-locals.el", ".devcontainer.json", ".aider.conf.yml", ".gitconfig", ".ripgreprc", ".gdbinit"),
    *(".bashrc", ".bash_profile", ".bash_login", ".profile", ".zshrc", ".zshenv", ".zprofile"),
}
_FOLDERS = {
    *(".husky", ".githooks", ".vscode", ".idea", ".zed", ".devcontainer"),
    *(".claude", ".codex", ".cursor", ".gemini", ".opencode", ".windsurf", ".continue", ".hermes"),
}
NAMES = _FILES | _FOLDERS
NOT_RUN = {"node_modules", "site-packages", "worktrees"}
"""A package's own settings are not the project's, and `.claude/worktrees` holds whole checkouts."""


def is_run_unasked(path: str) -> bool:
    """Judge a path that starts at its root."""
    *folders, name = fold(path).split("/")
    if "node_modules" in folders or "site-packages" in folders:
        return False
    if "worktrees" in folders:
        folders = folders[folders.index("worktrees") :]
    return name in NAMES or not _FOLDERS.isdisjoint(folders)
