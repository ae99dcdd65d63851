// Talking to the server. The token is kept by origin and sent as a header: a cookie would also go to every other
// port of this host, and would ride on other sites' requests.

const KEY = "callgate-token";
let token = sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

/** Each tab keeps its own token. A new tab starts with the token of the last sign-in. */
export function keepToken(text) {
  token = text;
  for (const store of [sessionStorage, localStorage]) text ? store.setItem(KEY, text) : store.removeItem(KEY);
}

export function useToken(text = token) {
  return (token = text);
}

export function search(query) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value || value === 0)).toString();
  return text && `?${text}`;
}

// The = keeps an id such as .. from being read as a step in the path.
export const runPath = (run) => `/api/runs/=${encodeURIComponent(run)}`;
export const callPath = (call) => `${runPath(call.runId)}/calls/=${encodeURIComponent(call.callId)}`;

async function request(path, query, options) {
  const headers = { Authorization: `Bearer ${token}`, ...options.headers };
  const response = await fetch(path + search(query), { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("signed-out"));
  const problem = await response.json().catch(() => ({ message: `the server answered ${response.status}` }));
  throw Object.assign(new Error(problem.message), { status: response.status });
}

export async function get(path, query = {}) {
  return (await request(path, query, {})).json();
}

export async function post(path, query, body) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, query, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** Follows server-sent events until `signal` aborts, resuming where it stopped. `on.link` is told if it is connected. */
export async function follow(path, query, signal, on) {
  let last = null;
  while (!signal.aborted) {
    // A browser has six connections to a server for all its tabs, so a hidden tab gives its own up.
    const attempt = new AbortController();
    const both = AbortSignal.any([signal, attempt.signal]);
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: both });
    let pause = 0;
    try {
      if (document.hidden) await new Promise((resolve) => both.addEventListener("abort", resolve));
      const response = await request(path, query, { signal: both, headers: last ? { "Last-Event-ID": last } : {} });
      on.link?.(true);
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
        const messages = (rest + chunk.value).split("\n\n");
        rest = messages.pop();
        for (const message of messages) {
          const fields = Object.fromEntries(message.split("\n").map((line) => line.split(/: (.*)/s, 2)));
          last = fields.id ?? last;
          if (fields.event) on[fields.event]?.(JSON.parse(fields.data));
        }
      }
      throw new Error("the stream ended");
    } catch (error) {
      if (!both.aborted) on.link?.(false, error);
      pause = both.aborted ? 0 : 1500;
    }
    attempt.abort();
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/** Throttles `work`: its runs never overlap and have a pause between them. Calls meanwhile cause one more run. */
export function paced(work, rest = 100) {
  let busy = false;
  let again = false;
  return async function turn() {
    if (busy) return void (again = true);
    busy = true;
    try {
      await work();
    } finally {
      setTimeout(() => {
        busy = false;
        if (again) (again = false), turn();
      }, rest);
    }
  };
}
