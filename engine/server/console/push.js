// Sends a transaction that was typed.

/** @import { Dataset } from "./api.js" */
import { call, spell } from "./api.js";
import { find, tell } from "./dom.js";

const [form, change, pushed] = [find("form", "push"), find("textarea", "change"), find("p", "pushed")];

let suggested = "";

/** @param {string} type */
function example(type) {
  const now = new Date().toISOString();
  return { bool: true, int: 1, float: 1, decimal: 1, text: "", date: now.slice(0, 10), timestamp: now }[type.split("(")[0]] ?? null;
}

/**
 * Offers an insert to start from, unless something else has been typed.
 * @param {Dataset | undefined} dataset
 */
export function suggest(dataset) {
  if (!dataset || (change.value !== suggested && change.value !== "")) return;
  const names = new Set([...dataset.key, ...dataset.columns.map(({ name }) => name)]);
  const typeOf = (/** @type {string} */ name) => dataset.columns.find((column) => column.name === name)?.type ?? "";
  const row = Object.fromEntries([...names].map((name) => [name, example(typeOf(name))]));
  change.value = suggested = `{"op": "insert", "dataset": ${spell(dataset.name)},\n "row": ${spell(row)}}`;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    const response = await call("v1/transactions", { method: "POST", body: change.value });
    tell(pushed, `That is version ${(await response.json()).version}.`);
  } catch (trouble) {
    tell(pushed, trouble);
  }
});
