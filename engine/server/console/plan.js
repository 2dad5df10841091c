// Draws a view's stages, with what each has done and holds.

/** @import { View } from "./api.js" */
import { call, pathOf } from "./api.js";
import { counted, element, find } from "./dom.js";

/**
 * @typedef {object} Stage
 * @property {number} stage
 * @property {string} op
 * @property {string | null} regime
 * @property {number} rowsIn
 * @property {number} rowsOut
 * @property {number} groups
 * @property {number} bytes
 */

const [plan, stages, dataflow] = [find("section", "plan"), find("ol", "stages"), find("pre", "dataflow")];

/** What was last asked for, and the earliest time at which to ask again. */
let [drawn, drawnAs, restUntil] = ["", "", 0];

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB"][power]}`;
}

/** @param {Stage} stage */
function card({ stage, op, regime, rowsIn, rowsOut, groups, bytes }) {
  const title = element("h3", "", `${stage} ${op}`);
  if (regime) title.append(Object.assign(element("small", "regime", regime.split(",")[0]), { title: regime }));
  const lines = [`${counted(rowsIn, "row")} in`, `${counted(rowsOut, "row")} out`, size(bytes) + (groups ? `, ${counted(groups, "group")}` : "")];
  return element("li", "", element("div", "", title, ...lines.map((line) => element("p", "", line))));
}

/**
 * @param {View | undefined} view
 * @param {number} version
 */
export async function showPlan(view, version) {
  plan.hidden = !view;
  const state = JSON.stringify([view, version]);
  if (!view || state === drawnAs || (view.name === drawn && performance.now() < restUntil)) return;
  if (view.name !== drawn) {
    stages.replaceChildren();
    drawnAs = "";
  }
  const start = performance.now();
  [drawn, restUntil] = [view.name, Infinity];
  try {
    /** @type {{ plan: string, stages: Stage[] }} */
    const explained = await (await call(`${pathOf("views", view.name)}/explain`)).json();
    if (view.name !== drawn) return;
    const input = element("li", "input", element("div", "", ...view.inputs.map((name) => element("h3", "", name))));
    stages.replaceChildren(input, ...explained.stages.map(card));
    [dataflow.textContent, drawnAs] = [explained.plan, state];
  } finally {
    // Counting bytes holds the engine up, so that is given only a twentieth of its time.
    restUntil = start + 20 * (performance.now() - start);
  }
}
