// Talks to the server.

import { find } from "./dom.js";

/**
 * @typedef {"views" | "datasets"} Kind
 * @typedef {{ name: string, type: string }} Column
 * @typedef {Record<string, unknown>} Row
 * @typedef {{ name: string, columns: Column[], key: string[], rows: number, sourced: boolean, definition: unknown }} Dataset
 * @typedef {{ name: string, inputs: string[], final: boolean, errorCount: number, building?: { progress: Numeral }, suspended?: boolean, definition: unknown }} View
 * @typedef {{ op: string, row: Row, old?: Row, pos: string, oldPos?: string }} Change
 * @typedef {{ view?: string, stage: Numeral, op: string, formula?: string, message: string, row?: Row }} EvalError
 * @typedef {object} ViewEvent
 * @property {Numeral} version
 * @property {boolean} [snapshot]
 * @property {Column[]} [columns]
 * @property {Change[]} [changes]
 * @property {EvalError[]} [errors]
 * @property {Numeral} [errorCount]
 * @property {{ dataset: string, reason: string }[]} [stale]
 */

/** A number in an event, as it was written. JavaScript's own would lose the digits of `12.50` and of large ints. */
export class Numeral {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }
}

/**
 * A value of an event, as JSON.
 * @param {unknown} value
 * @returns {string}
 */
export function spell(value) {
  if (value instanceof Numeral) return value.text;
  if (Array.isArray(value)) return `[${value.map(spell).join(", ")}]`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value ?? null);
  return `{${Object.entries(value).map(([name, item]) => `${spell(name)}: ${spell(item)}`).join(", ")}}`;
}

export class Refusal extends Error {
  /** @param {{ status: number, detail: string, span?: [number, number] }} problem */
  constructor({ status, detail, span }) {
    super(detail);
    this.status = status;
    /** The bytes of the definition that it is about. */
    this.span = span;
  }
}

/**
 * @param {Kind} kind
 * @param {string} name
 */
export function pathOf(kind, name) {
  return `v1/${kind}/${encodeURIComponent(name)}`;
}

/** @type {Promise<void> | undefined} */
let asking;

/** @param {boolean} wasRefused */
function askForToken(wasRefused) {
  const [dialog, token] = [find("dialog", "login"), find("input", "token")];
  asking ??= new Promise((resolve) => {
    dialog.onclose = () => {
      sessionStorage.setItem("token", token.validity.valid ? token.value : "");
      [token.value, asking] = ["", undefined];
      resolve();
    };
    find("p", "refused").hidden = !wasRefused;
    dialog.showModal();
  });
  return asking;
}

/**
 * Makes a request, and asks for a token if it needs one.
 * @param {string} path
 * @param {RequestInit & { headers?: Record<string, string> }} [options]
 * @returns {Promise<Response>}
 */
export async function call(path, options = {}) {
  for (;;) {
    const token = sessionStorage.getItem("token");
    const headers = { ...options.headers, ...(token ? { authorization: `Bearer ${token}` } : {}) };
    const response = await fetch(path, { ...options, headers });
    if (response.ok) return response;
    if (response.status !== 401) throw new Refusal(await response.json());
    if (token === sessionStorage.getItem("token")) await askForToken(Boolean(token));
  }
}

/** @param {number} milliseconds */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * Follows a stream of events until it is aborted, and resumes it whenever it breaks.
 * An `EventSource` would do the same, but cannot send a bearer token.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(event: ViewEvent) => void} onEvent
 * @param {(trouble?: unknown) => void} onConnection
 */
export async function follow(path, signal, onEvent, onConnection) {
  let id = "";
  while (!signal.aborted) {
    try {
      const response = await call(path, { signal, headers: id ? { "last-event-id": id } : {} });
      onConnection();
      for await (const fields of frames(response)) {
        if (signal.aborted || !fields.id) continue;
        id = fields.id;
        onEvent(JSON.parse(fields.data, keepDigits));
      }
    } catch (trouble) {
      if (!signal.aborted) onConnection(trouble instanceof Refusal ? trouble : new Error("reconnecting"));
    }
    await sleep(1000);
  }
}

/**
 * @param {string} _key
 * @param {unknown} value
 * @param {{ source: string }} [context]
 */
function keepDigits(_key, value, context) {
  return typeof value === "number" ? new Numeral(context?.source ?? String(value)) : value;
}

/**
 * The fields of each server-sent event.
 * @param {Response} response
 * @returns {AsyncGenerator<Record<string, string>>}
 */
async function* frames({ body }) {
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) {
    const whole = (rest + read.value).split("\n\n");
    rest = whole.pop() ?? "";
    for (const frame of whole) yield Object.fromEntries(frame.split("\n").map((line) => line.split(/: (.*)/s)));
  }
}
