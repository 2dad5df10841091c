// Sends a transaction that was typed.

/** @import { Dataset } from "./api.js" */
import { call, spell } from "./api.js";
import { find, tell } from "./dom.js";

const [form, change, pushed] = [find("form", "push"), find("textarea", "change"), find("p", "pushed")];

let suggested = "";

/** @param {string} type */
function example(type) {
  return { bool: true, int: 1, float: 1, decimal: 1, text: "" }[type.split("(")[0]] ?? null;
}

/**
 * Offers an insert to start from, unless something else has been typed. Its key and its times are left to fill in,
 * so that a stray click can neither replace a row nor move a watermark.
 * @param {Dataset | undefined} dataset
 */
export function suggest(dataset) {
  tell(pushed, "");
  if (!dataset || (change.value !== suggested && change.value !== "")) return;
  const names = new Set([...dataset.key, ...dataset.columns.map(({ name }) => name)]);
  const typeOf = (/** @type {string} */ name) => dataset.columns.find((column) => column.name === name)?.type ?? "";
  const row = Object.fromEntries([...names].map((name) => [name, dataset.key.includes(name) ? null : example(typeOf(name))]));
  change.value = suggested = `{"op": "insert", "dataset": ${spell(dataset.name)},\n "row": ${spell(row)}}`;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    const response = await call("v1/transactions", { method: "POST", body: change.value });
    /** @type {{ version: number, dropped?: Record<string, number> }} */
    const { version, dropped = {} } = await response.json();
    const drops = Object.entries(dropped).filter(([, count]) => count > 0).map(([cause, count]) => `${count} ${cause}`);
    const done = `That is version ${version}.`;
    tell(pushed, drops.length ? new Error(`${done} Rows were dropped for their times: ${drops.join(", ")}.`) : done);
  } catch (trouble) {
    tell(pushed, trouble);
  }
});
