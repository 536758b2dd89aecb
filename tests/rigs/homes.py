"""Settings for a throwaway HOME, in which each real harness starts unattended against the scripted model."""

import hashlib
import json
import re
import tomllib
from pathlib import Path

DUMMY_KEY = "dummy-key-for-the-scripted-model"
PROVIDER = "mock"
MODEL = "mock-model"

CODEX_CONFIG = """\
model = "{model}"
model_provider = "{provider}"
check_for_update_on_startup = false

[analytics]
enabled = false

[features]
plugins = false
apps = false

[model_providers.{provider}]
name = "{provider}"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "SCRIPTED_MODEL_KEY"
"""


def prepare_home(home, port):
    """Write the settings of all three harnesses; return the variables they need besides PATH and HOME."""
    home, url = Path(home), f"http://127.0.0.1:{port}"
    return {"LANG": "C.UTF-8"} | _prepare_claude(home, url) | _prepare_codex(home, url) | _prepare_pi(home, url)


def trust_folder(home, folder):
    """Answer Claude Code's and Codex's trust question for a git root."""
    folder = str(Path(folder).resolve())
    path = Path(home, ".claude.json")
    state = json.loads(path.read_text())
    state.setdefault("projects", {}).setdefault(folder, {})["hasTrustDialogAccepted"] = True
    _write(path, json.dumps(state))
    _set_codex_table(home, ["projects", folder], 'trust_level = "trusted"')


def subscribe(home, env):
    """Sign Claude Code in to a dummy subscription, since only that has usage limits. Changes `env` in place."""
    token = {"accessToken": DUMMY_KEY, "expiresAt": 2**42, "scopes": ["user:inference"], "subscriptionType": "max"}
    _write(Path(home, ".claude/.credentials.json"), json.dumps({"claudeAiOauth": token}))
    del env["ANTHROPIC_API_KEY"]


def trust_codex_hooks(home, hooks_file):
    """Answer Codex's hook review for every handler now in a hooks.json."""
    path = Path(hooks_file).parent.resolve() / Path(hooks_file).name
    for name, groups in json.loads(path.read_text())["hooks"].items():
        event = re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
        for g, group in enumerate(groups):
            for h, handler in enumerate(group["hooks"]):
                digest = _hook_hash(event, group.get("matcher"), handler)
                _set_codex_table(home, ["hooks", "state", f"{path}:{event}:{g}:{h}"], f'trusted_hash = "{digest}"')


def _prepare_claude(home, url):
    state = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [DUMMY_KEY[-20:]]}}
    _write(home / ".claude.json", json.dumps(state))
    _write(home / ".claude/settings.json", json.dumps({"skipDangerousModePermissionPrompt": True}))
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": DUMMY_KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }


def _prepare_codex(home, url):
    _write(home / ".codex/config.toml", CODEX_CONFIG.format(model=MODEL, provider=PROVIDER, url=url))
    return {"SCRIPTED_MODEL_KEY": DUMMY_KEY}


def _prepare_pi(home, url):
    model = {"id": MODEL, "reasoning": True, "contextWindow": 1_000_000}
    provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": DUMMY_KEY, "models": [model]}
    _write(home / ".pi/agent/models.json", json.dumps({"providers": {PROVIDER: provider}}))
    # Without a default, Pi picks Anthropic, whose key it sees. The small tail lets a short session be compacted.
    settings = {"defaultProvider": PROVIDER, "defaultModel": MODEL, "compaction": {"keepRecentTokens": 10}}
    _write(home / ".pi/agent/settings.json", json.dumps(settings))
    return {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}


def _hook_hash(event, matcher, handler):
    """Codex 0.177 hashes a handler with its defaults filled in."""
    timeout = 1 if event in ("session_end", "interrupt") else 600
    identity = {"event_name": event, "hooks": [{"async": False, "timeout": timeout} | handler]}
    if matcher is not None:
        identity["matcher"] = matcher
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def _set_codex_table(home, keys, line):
    """Add or replace one table, leaving the rest of the file, which Codex also writes, as it is."""
    path = Path(home, ".codex/config.toml")
    tables = re.split(r"(?m)^(?=\[)", path.read_text())
    header = f"[{'.'.join(keys[:-1])}.{json.dumps(keys[-1], ensure_ascii=False)}]"
    # Headers are compared parsed, since Codex may quote the same key another way.
    kept = [table for table in tables if tomllib.loads(table.partition("\n")[0]) != tomllib.loads(header)]
    _write(path, f"{''.join(kept).rstrip()}\n\n{header}\n{line}\n")


def _write(path, text):
    """Replace the file in one step: a running harness may be reading it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".draft")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
