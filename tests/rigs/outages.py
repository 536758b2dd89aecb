"""The ways in which a model's service fails, each in the shape that the vendor's API gives it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

# The status, the error's type and its message.
ANTHROPIC = {
    "overload": (529, "overloaded_error", "Overloaded"),
    "rate-limit": (429, "rate_limit_error", "Number of requests has exceeded your per-minute rate limit."),
    "usage-limit": (429, "rate_limit_error", "This request would exceed your account's rate limit."),
    "sign-in": (401, "authentication_error", "invalid x-api-key"),
    "context": (400, "invalid_request_error", "prompt is too long: 1000431 tokens > 1000000 maximum"),
    "bad-model": (404, "not_found_error", "model: no such model"),
    "refusal": (400, "invalid_request_error", "scripted failure"),
}
# The status, the error's type, its code and its message.
OPENAI = {
    "overload": (503, "server_error", "server_is_overloaded", "Our servers are currently overloaded."),
    "rate-limit": (429, "requests", "rate_limit_exceeded", "Rate limit reached for requests per minute."),
    "usage-limit": (429, "usage_limit_reached", None, "The usage limit has been reached"),
    "sign-in": (401, "invalid_request_error", "invalid_api_key", "Incorrect API key provided."),
    "context": (400, "invalid_request_error", "context_length_exceeded", "Your input exceeds the context window."),
    "bad-model": (404, "invalid_request_error", "model_not_found", "The model does not exist."),
    "refusal": (400, "invalid_request_error", None, "scripted failure"),
}
KINDS = (*ANTHROPIC, "network")


@dataclass(eq=False)
class Outage:
    """One kind of failure, for as long as it lasts. A usage limit also ends at `resets_at`, a Unix time."""

    kind: str
    times: float = math.inf
    when: Callable | None = None
    resets_at: int | None = None

    def meets(self, request, is_turn):
        """Whether this request fails. Only a turn's own requests count towards `times`."""
        if self.times <= 0 or time.time() >= (self.resets_at or math.inf):
            return False
        if self.kind == "context" and not is_turn:  # so that a compaction can succeed
            return False
        if self.when and not self.when(request):
            return False
        self.times -= is_turn
        return True

    def answer(self, harness):
        """Return the status, the headers and the error of the vendor's answer."""
        if harness == "claude":
            status, name, message = ANTHROPIC[self.kind]
            error = {"type": name, "message": message}
        else:
            status, name, code, message = OPENAI[self.kind]
            error = {"type": name, "code": code, "message": message}
        if self.kind != "usage-limit":
            return status, {}, error
        if harness == "claude":
            limit = {"status": "rejected", "reset": self.resets_at, "representative-claim": "five_hour"}
            return status, {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}, error
        limit = {"used-percent": 100.0, "window-minutes": 300, "reset-at": self.resets_at}
        headers = {f"x-codex-primary-{name}": value for name, value in limit.items()}
        return status, headers, error | {"plan_type": "plus", "resets_at": self.resets_at}
