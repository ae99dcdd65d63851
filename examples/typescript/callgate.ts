// A guard over callgate's HTTP API, with no dependencies.

/** Its message is safe to show a model. */
export class GateError extends Error {
  code: string;
  callId: string;

  constructor(problem: { error: string; message: string; callId?: string }) {
    super(problem.message);
    this.code = problem.error;
    this.callId = problem.callId ?? "";
  }
}

const MAY_HAVE_RUN = { error: "outcome-unknown", message: "the action may have run and must not be repeated" };

async function send(method: string, path: string, query: Record<string, string> = {}, body?: string) {
  const url = `${process.env.CALLGATE_URL ?? "http://127.0.0.1:8780"}${path}?${new URLSearchParams(query)}`;
  const headers = { Authorization: `Bearer ${process.env.CALLGATE_TOKEN}`, "Content-Type": "application/json" };
  const response = await fetch(url, { method, headers, body, signal: AbortSignal.timeout(60_000) });
  const answer = await response.json();
  if (!response.ok) throw new GateError(answer);
  return answer;
}

export async function startRun(request: string, onHold = () => {}) {
  const { runId } = await send("POST", "/api/runs", {}, JSON.stringify({ request }));
  const run = `/api/runs/${encodeURIComponent(runId)}`;

  /** Gives the call's id once it is allowed, or is no longer held. */
  async function ask(tool: string, args: string): Promise<string> {
    try {
      return (await send("POST", `${run}/calls`, { tool }, args)).callId;
    } catch (error) {
      if (!(error instanceof GateError) || error.code !== "approval-pending") throw error;
      onHold();
      while ((await send("GET", `${run}/calls/${error.callId}/state`, { wait: "25" })).state === "held");
      return error.callId;
    }
  }

  async function guard<Args, Result>(tool: string, values: Args, body: (args: Args) => Promise<Result>) {
    const args = JSON.stringify(values); // once: these bytes are asked for, claimed and run
    const call = `${run}/calls/${await ask(tool, args)}`;
    const sent = performance.now();
    const { nonce, startWithinMs } = await send("POST", `${call}/claim`, { tool }, args);
    const began = performance.now();
    const report = (status: string, result: unknown) => {
      const elapsedMs = String(Math.round(performance.now() - began));
      return send("POST", `${call}/result`, { nonce, status, elapsedMs }, JSON.stringify(result ?? null));
    };
    if (began - sent > startWithinMs) {
      await report("not_started", null);
      throw new GateError({ error: "unavailable", message: "action is unavailable right now and did not run" });
    }
    let status = "succeeded";
    let outcome: unknown;
    try {
      outcome = await body(JSON.parse(args));
    } catch (error) {
      [status, outcome] = ["failed", String(error)];
    }
    // The tool has run, so nothing from here on may read as a refusal.
    const { result } = await report(status, outcome).catch(() => Promise.reject(new GateError(MAY_HAVE_RUN)));
    if (status === "failed") throw new Error(result);
    return result as Result;
  }

  return { id: runId as string, guard, end: () => send("POST", `${run}/end`) };
}
