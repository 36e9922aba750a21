// Calls to the gateway.

const PATIENCE_MS = 15_000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const pairs = given.flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  return `api/${path}${pairs.length ? `?${new URLSearchParams(pairs)}` : ""}`;
}

async function call(url, options) {
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS), ...options });
  if (response.ok) return response.status === 204 ? null : response.json();
  const isJson = response.headers.get("content-type")?.includes("json");
  throw new Refusal(response.status, isJson ? (await response.json()).detail : `${response.statusText}.`);
}

export const get = (path, query) => call(address(path, query));

/** For an answer that takes seconds to work out, and far longer on a small, busy gateway. */
export const getSlow = (path, query) =>
  call(address(path, query), { signal: AbortSignal.timeout(8 * PATIENCE_MS) });

export const send = (method, path, body) =>
  call(address(path), {
    method,
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
  });

/** Wraps a loader so that an answer overtaken by a later request is never drawn. */
export function newestOnly(load, draw) {
  let asked = 0;
  let drawn = 0;
  return async (...given) => {
    const turn = ++asked;
    const answer = await load(...given);
    if (turn < drawn) return;
    drawn = turn;
    await draw(answer);
  };
}
