"""The owner, who answers what the clients and Hermes ask."""

from urllib.parse import urlencode

from tests.soak.plan import dice


class Owner:
    def __init__(self, stage):
        self.stage, self.bridge, self.dice = stage, stage.bridge, dice("owner")
        self.bridge.admin.get("")
        cookies = {cookie.name: cookie.value for cookie in self.bridge.admin.http.cookies.jar}
        self.headers = {
            "Content-Type": "application/x-www-form-urlencoded",
            "Cookie": "; ".join(f"{name}={value}" for name, value in cookies.items()),
            "Origin": self.bridge.url,
            "X-Session-Key": self.bridge.admin.http.headers["X-Session-Key"],
            "X-CSRFToken": next(value for name, value in cookies.items() if "csrf" in name),
        }
        self.confirmed = {}
        """The answers that the terminal said were taken."""

    def answer(self, approval_id, choice):
        """Mostly in the admin. An answer in the terminal goes on through a kill of the server."""
        if self.dice.random() < 0.2:
            if self.bridge.run(choice, approval_id, check=False).returncode == 0:
                self.confirmed[approval_id] = {"approve": "approved", "deny": "denied"}[choice]
            return
        path, form = "/admin/hermesbridge/approval/answer/", urlencode({"approval_id": approval_id, "choice": choice})
        status, text = self.stage.exchange("owner's answer", self.stage.port, path, form, self.headers)
        assert status == 302, f"The answer to {approval_id} got HTTP {status}: {text[:500]}"

    def outcome(self, approval_id, choice):
        """How a request that is over is recorded, which must fit the answer."""
        [(state,)] = self.bridge.sql("SELECT state FROM hermesbridge_approval WHERE public_id = ?", approval_id)
        assert state == self.confirmed.get(approval_id, state), f"{approval_id} was confirmed, and is {state}."
        assert state not in ("waiting", "answering"), f"{approval_id} is still open."
        assert state != "approved" or choice == "approve", f"{approval_id} was approved, with no yes."
        return "denied, unconfirmed" if (state, choice) == ("unconfirmed", "deny") else state
