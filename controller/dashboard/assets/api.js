// The session is in localStorage and goes in a header. A cookie would also be sent to apps on other ports of this
// host, and could be set by apps on sibling hosts.
const sessionKey = "dea-session";

export class Refusal extends Error {
  constructor({ status, message }) {
    super(message);
    this.status = status;
  }
}

export const signedIn = () => localStorage.getItem(sessionKey) !== null;
export const signOut = () => localStorage.removeItem(sessionKey);

// path`/apps/${name}` escapes what is put in.
export const path = (texts, ...values) => String.raw({ raw: texts }, ...values.map(encodeURIComponent));

async function send(method, route, secret, signal) {
  const response = await fetch("v1" + route, { method, signal, credentials: "omit", headers: { Authorization: "Bearer " + secret } });
  if (response.ok) return response;
  // An answer that is not JSON is a router's, whose 404 means only that the API is away.
  throw new Refusal(await response.json().catch(() => ({ status: 502, message: `the API cannot be reached (status ${response.status})` })));
}

const open = (route, signal) => send("GET", route, localStorage.getItem(sessionKey), signal);

export const get = async (route, signal) => (await open(route, signal)).json();

// signIn takes a token or a ticket, and keeps neither.
export async function signIn(secret) {
  const session = await (await send("POST", "/sessions", secret)).json();
  localStorage.setItem(sessionKey, session.secret);
}

// follow gives a stream's objects as they come, a batch at a time. It ends only by throwing.
export async function follow(route, signal, opened, take) {
  const reader = (await open(route, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  opened();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read();
    if (done) throw new Refusal({ status: 503, message: "the stream ended" });
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    const batch = lines.map((line) => JSON.parse(line));
    take(batch.filter((line) => !line.error));
    if (batch.at(-1)?.error) throw new Refusal(batch.at(-1).error);
  }
}
