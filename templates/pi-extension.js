// Pi has no hooks, so this extension gives its events to `obk hook` in the shape that the other harnesses use.
import { execFile } from "node:child_process";
import { join } from "node:path";

const SOURCES = { new: "clear" };

// Resolves to obk's answer. A hook never fails a turn, so any failure is an empty answer.
function report(ctx, fields) {
  const event = {
    session_id: ctx.sessionManager.getSessionId(),
    transcript_path: ctx.sessionManager.getSessionFile(),
    ...fields,
  };
  return new Promise((resolve) => {
    const launcher = join(ctx.cwd, "../../.obk/bin/obk");
    const child = execFile(launcher, ["hook", "pi"], { timeout: 30_000, maxBuffer: Infinity }, (_, output) => {
      try {
        resolve(JSON.parse(output));
      } catch {
        resolve({});
      }
    });
    child.stdin.on("error", () => {});
    child.stdin.end(JSON.stringify(event));
  });
}

export default function (pi) {
  pi.on("session_start", async ({ reason }, ctx) => {
    const answer = await report(ctx, { hook_event_name: "SessionStart", source: SOURCES[reason] ?? reason });
    const content = answer.hookSpecificOutput?.additionalContext;
    // This reaches the model without starting a turn.
    if (content) pi.sendMessage({ customType: "obk", content, display: false });
  });
  pi.on("agent_start", async (_, ctx) => void (await report(ctx, { hook_event_name: "UserPromptSubmit" })));
  pi.on("agent_settled", async (_, ctx) => void (await report(ctx, { hook_event_name: "Stop" })));
}
