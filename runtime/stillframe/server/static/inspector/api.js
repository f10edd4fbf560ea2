// Talking to the server. URLs are relative, so the page also works where the app is mounted under a prefix.

const STORED = "stillframe-key";
const READ_MS = 30_000;

// Whether what the page shows is old, when the server last answered, and how to load the page's data again.
export const link = { old: false, heard: null, reload: null };

export const key = {
  get: () => sessionStorage.getItem(STORED),
  forget: () => sessionStorage.removeItem(STORED),
  // People paste the whole header, with or without its quotes.
  set(typed) {
    const text = /^["']?(?:authorization:\s*)?bearer\s+(\S+?)["']?$/i.exec(typed.trim())?.[1] ?? typed.trim();
    const valid = /^[!-~]+$/.test(text);
    if (valid) sessionStorage.setItem(STORED, text);
    return valid;
  },
};

export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null));

const failure = (message, code) => Object.assign(new Error(message), { code });

// With a `body` it is a POST, which may take as long as the model does.
export async function ask(path, parameters = {}, body = undefined) {
  const options = body ? { method: "POST", body: JSON.stringify(body) } : { signal: AbortSignal.timeout(READ_MS) };
  const sent = key.get();
  let response, blob;
  try {
    const headers = { authorization: `Bearer ${sent}` };
    response = await fetch(`v1/${path}?${query(parameters)}`, { headers, cache: "no-store", ...options });
    blob = await response.blob();
  } catch (error) {
    throw failure(
      `The server ${error.name === "TimeoutError" ? "is not answering" : "cannot be reached"}.`,
      "no_answer",
    );
  }
  if (response.ok && path.endsWith("/body")) return blob;
  const answer = await new Response(blob).json().catch(() => null);
  if (response.ok && answer) return answer;
  if (response.status === 401) {
    if (sent === key.get()) key.forget();
    throw failure("The server does not know that key.", "invalid_api_key");
  }
  const message = answer?.error?.message ?? `the server answered ${response.status}`;
  throw failure(`${message[0].toUpperCase()}${message.slice(1)}.`, answer?.error?.code);
}

// `ask` for one session's routes. The ID goes in the query, since a browser would resolve ".." in a path.
export const sessionRoutes = (profile, id) => (path, parameters, body) =>
  ask(`sessions/-/${path}`, { profile, session_id: id, ...parameters }, body);
