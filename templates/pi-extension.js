// Pi has no hooks, so this extension gives its events to `obk hook` in the shape that the other harnesses use.
// It also watches the session's bell, starts a turn with obk's notice of mail, keeps the skills up to date,
// registers the bot's own MCP servers, and keeps an edit-only session's edits in its worktree.
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { lstatSync, realpathSync, watch } from "node:fs";
import { basename, dirname, join, relative, resolve, sep } from "node:path";
import { pathToFileURL } from "node:url";

const SOURCES = { new: "clear" };
const EXIT_STATUSES = { SIGHUP: 129, SIGTERM: 143 };
// By the start script's variables, since the working directory can be a repository.
const { OBK_BOTS = "", OBK_SESSION = "", OBK_MCP_SERVERS = "{}", OBK_EDIT_ONLY } = process.env;
const LAUNCHER = join(OBK_BOTS, ".obk/bin/obk");
const SKILLS = join(OBK_BOTS, "bots", OBK_SESSION.split("/")[0], ".agents/skills");

// Resolves to what obk printed. A hook never fails a turn, so any failure is an empty answer.
function report(ctx, name, fields = {}) {
  const event = {
    hook_event_name: name,
    session_id: ctx.sessionManager.getSessionId(),
    transcript_path: ctx.sessionManager.getSessionFile(),
    model: ctx.model?.id,
    context_window: { context_window_size: ctx.model?.contextWindow },
    ...fields,
  };
  return new Promise((resolve) => {
    const limits = { timeout: 30_000, maxBuffer: Infinity };
    const child = execFile(LAUNCHER, ["hook", "pi"], limits, (error, output) => resolve(error ? "" : output.trim()));
    child.stdin.on("error", () => {});
    child.stdin.end(JSON.stringify(event));
  });
}

async function ask(ctx, name, fields) {
  const answer = await report(ctx, name, fields);
  try {
    return JSON.parse(answer).hookSpecificOutput ?? {};
  } catch {
    return {};
  }
}

// This reaches the model without starting a turn.
const aside = (content) => ({ customType: "obk", content, display: false });

// Pi 1.10 reads skills only as it starts, and an extension cannot have it reload without a command.
async function refreshSkills(options) {
  try {
    const { loadSkillsFromDir } = await import("@earendil-works/pi-coding-agent");
    const linked = loadSkillsFromDir({ dir: SKILLS, source: "path" }).skills;
    const replaced = (skill) => skill.filePath.startsWith(`${SKILLS}/`) || linked.some(({ name }) => name === skill.name);
    options.skills = [...options.skills.filter((skill) => !replaced(skill)), ...linked];
  } catch {
    // The skills that it started with stay.
  }
}

// Where a file is or would be, with links followed. A broken link throws, and Pi then blocks the call.
function realPath(path) {
  return lstatSync(path, { throwIfNoEntry: false }) ? realpathSync(path) : join(realPath(dirname(path)), basename(path));
}

function keepToWorktree({ toolName, input }, { cwd }) {
  if (toolName !== "edit" && toolName !== "write") return;
  const path = realPath(resolve(cwd, input.path));
  const steps = relative(realPath(cwd), path).toLowerCase().split(sep);
  if (steps.includes("..") || steps.includes(".git")) return { block: true, reason: `Edit only your files in ${cwd}.` };
  input.path = pathToFileURL(path).href; // in any other form, Pi 1.10 could read it as another path
}

export default function (pi) {
  let watcher, turn_id, last, notice, signal;
  let rung = false;
  let asking = false;
  let prompted = false; // a turn is on its way, though Pi still says idle
  let killed = false; // by a signal or the loss of its terminal, which Pi 1.11 reports just as it does Escape

  for (const [name, server] of Object.entries(JSON.parse(OBK_MCP_SERVERS).mcpServers ?? {})) {
    pi.registerMcpServer(name, { ...server, exposure: "direct" });
  }

  if (OBK_EDIT_ONLY === "true") pi.on("tool_call", keepToWorktree);

  // Pi 1.11 exits with 0 after a signal, which obk would take for a person's quit.
  function onSignal(name) {
    killed = true;
    process.once("exit", () => {
      process.exitCode = EXIT_STATUSES[name];
    });
  }

  // A terminal can be found dead before its SIGHUP arrives.
  const hangUp = () => onSignal("SIGHUP");
  const endings = [
    [process, "SIGHUP", onSignal],
    [process, "SIGTERM", onSignal],
    [process.stdin, "error", hangUp],
    [process.stdout, "error", hangUp],
  ];

  // Only when idle: Escape would move a notice that waits for a turn's end into the user's editor.
  async function answerBell(ctx) {
    const free = () => watcher && !prompted && ctx.isIdle();
    if (asking) return;
    asking = true;
    while (rung && !notice && free()) {
      rung = false;
      notice = await report(ctx, "FileChanged");
    }
    asking = false;
    if (notice && free()) {
      pi.sendUserMessage(notice, { deliverAs: "followUp" });
      notice = "";
    }
  }

  function watchBell(bell, ctx) {
    try {
      watcher = watch(dirname(bell), { persistent: false }, (_, name) => {
        if (name !== basename(bell)) return;
        rung = true;
        answerBell(ctx);
      });
      watcher.on("error", () => {});
    } catch {
      // obk types the notice when a bell goes unanswered.
    }
  }

  pi.on("session_start", async ({ reason }, ctx) => {
    for (const [source, name, listener] of endings) source.on(name, listener);
    const { additionalContext, watchPaths } = await ask(ctx, "SessionStart", { source: SOURCES[reason] ?? reason });
    if (additionalContext) pi.sendMessage(aside(additionalContext));
    if (watchPaths) watchBell(watchPaths[0], ctx);
  });
  pi.on("session_shutdown", () => {
    watcher?.close();
    watcher = undefined;
    for (const [source, name, listener] of endings) source.off(name, listener);
  });
  pi.on("session_compact", async ({ willRetry }, ctx) => {
    const { additionalContext } = await ask(ctx, "SessionStart", { source: "compact" });
    if (!additionalContext) return;
    // Only steering reaches the next request of a turn that goes on, but after the last answer it would cause one more.
    const goesOn = willRetry || last?.stopReason === "toolUse";
    pi.sendMessage(aside(additionalContext), goesOn ? { deliverAs: "steer" } : { triggerTurn: false });
  });
  pi.on("before_agent_start", async ({ prompt, systemPromptOptions }, ctx) => {
    [turn_id, last, prompted] = [randomUUID(), undefined, true];
    await refreshSkills(systemPromptOptions);
    const { additionalContext } = await ask(ctx, "UserPromptSubmit", { turn_id, prompt });
    return additionalContext ? { message: aside(additionalContext) } : undefined;
  });
  pi.on("input", async ({ text, streamingBehavior }, ctx) => {
    if (streamingBehavior) await report(ctx, "UserPromptSubmit", { turn_id, prompt: text });
  });
  pi.on("message_end", ({ message }, ctx) => {
    signal = ctx.signal;
    if (message.role === "assistant") last = message;
  });
  // Before Pi 1.1, only the turn's signal tells of Escape.
  pi.on("agent_settled", async ({ aborted = signal?.aborted }, ctx) => {
    if (aborted && killed) return;
    const failed = !aborted && last?.stopReason === "error";
    const texts = last?.content.filter((part) => part.type === "text").map((part) => part.text);
    const last_assistant_message = failed ? last.errorMessage : texts?.join("\n");
    await report(ctx, aborted ? "Interrupt" : failed ? "StopFailure" : "Stop", { turn_id, last_assistant_message });
    prompted = false;
    await answerBell(ctx);
  });
}
