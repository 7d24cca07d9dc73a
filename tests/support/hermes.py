"""Real Hermes from the peers' environment, in a throwaway home, kept off the network."""

import secrets
import subprocess

import httpx
from ruamel.yaml import YAML

from tests.support.processes import PATIENCE, PEERS, clean_environment, eventually, free_port, kill_tree


class Hermes:
    binary = PEERS / "hermes"

    def __init__(self, folder, model, **config):
        assert self.binary.exists(), "Hermes is not installed. Run the tests with `make test`."
        self.folder, self.home, self.model = folder, folder / "hermes", model
        self.home.mkdir(parents=True)
        self.env = clean_environment(folder / "user", HERMES_HOME=self.home, HERMES_DISABLE_LAZY_INSTALLS=1)
        self.port, self.key = free_port(), secrets.token_hex(16)
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = None
        self.write_config(self.home, **config)

    def write_config(self, profile_home, **more):
        """Without context_length and the last two switches, Hermes would call out."""
        config = {
            "model": {
                "provider": "custom",
                "default": "scripted",
                "base_url": self.model.url,
                "context_length": 128000,
            },
            "model_catalog": {"enabled": False},
            "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        }
        profile_home.mkdir(parents=True, exist_ok=True)
        YAML().dump(config | more, profile_home / "config.yaml")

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
        with open(self.folder / "gateway.log", "ab") as log:
            self.process = subprocess.Popen(
                [self.binary, "gateway", "run"],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        with httpx.Client(trust_env=False) as http:
            eventually(lambda: self._answers(http), "Hermes's gateway")
        return self

    def start_run(self, prompt, headers=None):
        """Through the gateway's API, with no bridge."""
        headers = {"Authorization": f"Bearer {self.key}"} | (headers or {})
        url = f"{self.url}/v1/runs"
        httpx.post(url, json={"input": prompt}, headers=headers, timeout=PATIENCE, trust_env=False).raise_for_status()

    def kill(self):
        if self.process:
            kill_tree(self.process)

    def _answers(self, http):
        assert self.process.poll() is None, (self.folder / "gateway.log").read_text(encoding="utf-8")
        try:
            return http.get(f"{self.url}/health").is_success
        except httpx.TransportError:
            return False
