"""Real Hermes in a throwaway home, kept off the network."""

import re
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import httpx
import trustme
from ruamel.yaml import YAML

from tests.support.processes import CHECKOUT, HERMES, PATIENCE, clean_environment, eventually, free_port, kill_tree

_OFFLINE = {
    "model_catalog": {"enabled": False},
    "security": {"tirith_enabled": False, "allow_lazy_installs": False},
    "updates": {"check": False},
}


@cache
def _described():
    """Its version and the folder of its code, by its own word."""
    assert HERMES.exists(), f"There is no {HERMES}. Run the tests with `make test`."
    with tempfile.TemporaryDirectory() as folder:
        YAML().dump(_OFFLINE, Path(folder, "config.yaml"))
        environment = clean_environment(Path(folder, "user"), HERMES_HOME=folder)
        said = subprocess.check_output([HERMES, "--version"], env=environment, encoding="utf-8", timeout=PATIENCE)
    return re.search(r"v(\d+\.\d+\.\d+)", said)[1], Path(re.search(r"(?:Install directory|Project): (.+)", said)[1])


def version():
    return _described()[0]


def since(release):
    """Whether the Hermes under test is this release or a later one."""
    return [*map(int, version().split("."))] >= [*map(int, release.split("."))]


def bundles_honcho():
    return (_described()[1] / "plugins" / "memory" / "honcho" / "__init__.py").exists()


class Hermes:
    binary = HERMES

    def __init__(self, folder, model, **config):
        self.folder, self.home, self.model = folder, folder / "hermes", model
        self.home.mkdir(parents=True)
        self.env = clean_environment(folder / "user", HERMES_HOME=self.home, HERMES_DISABLE_LAZY_INSTALLS=1)
        # It loads the system's certificates a dozen times a start, and needs none.
        trustme.CA().cert_pem.write_to_path(folder / "ca.pem")
        self.env["SSL_CERT_FILE"] = str(folder / "ca.pem")
        self.port, self.key = free_port(), secrets.token_hex(16)
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = None
        self.write_config(self.home, **config)

    def write_config(self, profile_home, **more):
        """Without context_length, Hermes would call out."""
        config = {
            "model": {
                "provider": "custom",
                "default": "scripted",
                "base_url": self.model.url,
                "context_length": 128000,
            },
        }
        profile_home.mkdir(parents=True, exist_ok=True)
        # Probing the machine's Python for the system prompt is a third of each start.
        more["agent"] = {"environment_probe": False} | more.get("agent", {})
        YAML().dump(config | _OFFLINE | more, profile_home / "config.yaml")

    @contextmanager
    def configured(self, **more):
        """With these settings for a while. Hermes reads most of them afresh for each run."""
        file = self.home / "config.yaml"
        before = file.read_bytes()
        YAML().dump(dict(YAML().load(before)) | more, file)
        try:
            yield
        finally:
            file.write_bytes(before)

    def enable_plugin(self):
        """Give it the bridge's plugin, with nothing else that `connect` does."""
        shutil.copytree(CHECKOUT / "hermesbridge" / "hermes_plugin", self.home / "plugins" / "hermesbridge")
        file = self.home / "config.yaml"
        YAML().dump(dict(YAML().load(file)) | {"plugins": {"enabled": ["hermesbridge"]}}, file)
        return self

    def enable_api(self):
        with open(self.home / ".env", "a", encoding="utf-8") as file:
            file.write(f"API_SERVER_KEY={self.key}\nAPI_SERVER_PORT={self.port}\n")
        return self

    def run(self, *arguments, cwd=None, **environment):
        return subprocess.run(
            [self.binary, *map(str, arguments)],
            cwd=cwd or self.folder,
            env=self.env | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE,
        )

    def start(self):
        """Start the gateway, and wait for its API."""
        earlier = self._finished_starts()
        with open(self.folder / "gateway.log", "ab") as log:
            self.process = subprocess.Popen(
                [self.binary, "gateway", "run"],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        with httpx.Client(trust_env=False, verify=False) as http:
            eventually(lambda: self._answers(http), "Hermes's gateway")
            if since("0.21"):  # It answers while it still imports its agent, and a run that meets the import can fail.
                eventually(lambda: self._answers(http) and self._finished_starts() > earlier, "Hermes to warm up")
        return self

    def start_run(self, prompt, headers=None):
        self.ask("POST", "/v1/runs", json={"input": prompt}, headers=headers or {}).raise_for_status()

    def ask(self, method, path, **options):
        """Through the gateway's API, with no bridge."""
        headers = {"Authorization": f"Bearer {self.key}"} | options.pop("headers", {})
        return httpx.request(method, self.url + path, headers=headers, timeout=PATIENCE, trust_env=False, **options)

    def kill(self):
        if self.process:
            kill_tree(self.process)

    def _finished_starts(self):
        log = self.home / "logs" / "gateway.log"
        return log.read_bytes().count(b"Press Ctrl+C to stop") if log.exists() else 0

    def _answers(self, http):
        assert self.process.poll() is None, (self.folder / "gateway.log").read_text(encoding="utf-8")
        try:
            return http.get(f"{self.url}/health").is_success
        except httpx.TransportError:
            return False
