// Lists the datasets and the views, and shows the one that the address names.

/** @import { Dataset, Kind, View } from "./api.js" */
import { call, sleep } from "./api.js";
import { element, find, tell } from "./dom.js";
import { edit } from "./editor.js";
import { showDataset, showNote, showView } from "./grid.js";
import { showPlan } from "./plan.js";
import { suggest } from "./push.js";

/** @typedef {{ version: number, views: View[], datasets: Dataset[] }} Catalog */

const [title, server] = [find("h2", "title"), find("p", "server")];

/** The address whose definition is in the editor, and that definition as it was installed. */
let [opened, installed] = ["", ""];
let refreshes = 0;

/**
 * What the address names, or else the first view. An empty name stands for a new one.
 * @param {Catalog} catalog
 * @returns {[Kind, string]}
 */
function chosen({ views, datasets }) {
  const [, kind, name] = location.hash.match(/^#(views|datasets)\/(.*)$/s) ?? [];
  if (kind === "views" || kind === "datasets") return [kind, decodeURIComponent(name)];
  if (views.length) history.replaceState(null, "", `#views/${encodeURIComponent(views[0].name)}`);
  return [datasets.length ? "views" : "datasets", views[0]?.name ?? ""];
}

/**
 * Brings a list up to date. Its links stay, so that a click or the focus is not lost.
 * @param {Kind} kind
 * @param {{ name: string, remark: string, isBad?: boolean }[]} items
 * @param {string | undefined} current
 */
function list(kind, items, current) {
  const holder = find("ul", kind);
  while (holder.children.length > items.length) holder.lastChild?.remove();
  while (holder.children.length < items.length) {
    holder.append(element("li", "", element("a", "", element("span", ""), element("small", ""))));
  }
  holder.querySelectorAll("a").forEach((link, at) => {
    const [{ name, remark, isBad }, [label, aside]] = [items[at], link.children];
    [link.href, link.ariaCurrent] = [`#${kind}/${encodeURIComponent(name)}`, name === current ? "page" : null];
    [label.textContent, aside.textContent, aside.className] = [name, remark, isBad ? "bad" : ""];
  });
}

/**
 * The dataset that a name leads down to.
 * @param {Catalog} catalog
 * @param {string} name
 * @returns {Dataset | undefined}
 */
function under(catalog, name) {
  const view = catalog.views.find((view) => view.name === name);
  return view ? under(catalog, view.inputs[0]) : catalog.datasets.find((dataset) => dataset.name === name);
}

/** @param {Catalog["views"][number]} view */
function stateOf({ building, suspended, errorCount }) {
  if (building) return `building ${Math.floor(100 * Number(building.progress))}%`;
  if (suspended) return "suspended";
  return errorCount ? "failed" : "";
}

/** @param {Catalog} catalog */
async function show(catalog) {
  const { version, views, datasets } = catalog;
  const [kind, name] = chosen(catalog);
  const view = views.find((view) => kind === "views" && view.name === name);
  const dataset = datasets.find((dataset) => kind === "datasets" && dataset.name === name);
  list("views", views.map((view) => ({ name: view.name, remark: stateOf(view), isBad: !view.building })), view?.name);
  list("datasets", datasets.map(({ name, rows }) => ({ name, remark: rows.toLocaleString("en") })), dataset?.name);

  const noun = kind.slice(0, -1);
  title.textContent = name || `A new ${noun}`;
  const [address, definition] = [`${kind}/${name}`, JSON.stringify((view ?? dataset)?.definition ?? null)];
  if (opened !== address) suggest(under(catalog, name) ?? datasets[0]);
  if (opened !== address || (installed !== definition && document.activeElement?.closest("#editor") === null)) {
    [opened, installed] = [address, definition];
    const from = JSON.stringify(datasets[0]?.name ?? "sales");
    const template = kind === "views" ? `from: ${from}\npipe:\n  - { op: limit, n: 100 }\n` : "key: [id]\ncolumns: { id: int }\n";
    edit(kind, name, { template, isFixed: dataset?.sourced ?? false });
  }
  // The plan takes its room first, so that the grid knows how many rows fit.
  const planned = showPlan(view, version);
  if (view) showView(view);
  else if (dataset) showDataset(dataset);
  else showNote(name ? `There is no such ${noun}.` : "Give it a name and a definition, and install it.");
  await planned;
}

async function refresh() {
  const turn = ++refreshes;
  try {
    const lists = await Promise.all(["v1/views", "v1/datasets"].map(async (path) => (await call(path)).json()));
    if (turn !== refreshes) return;
    /** @type {Catalog} */
    const catalog = Object.assign({}, ...lists);
    tell(server, `version ${catalog.version}`);
    await show(catalog);
  } catch (trouble) {
    tell(server, trouble instanceof TypeError ? new Error("The server does not answer.") : trouble);
  }
}

onhashchange = refresh;
for (;;) {
  if (!document.hidden) await refresh();
  await sleep(1000);
}
