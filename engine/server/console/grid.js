// A view as a live grid. It subscribes to as many rows as fit, and no others.

/** @import { Change, Column, Dataset, Row, View, ViewEvent } from "./api.js" */
import { follow, Numeral, pathOf, spell } from "./api.js";
import { counted, element, find, tell } from "./dom.js";

const [sheet, table, note, errors] = [find("section", "sheet"), find("table", "grid"), find("p", "note"), find("div", "errors")];
const [state, pager, range] = [find("span", "state"), find("span", "pager"), find("span", "range")];
const [previous, next] = [find("button", "previous"), find("button", "next")];

/** The page that is shown. */
class Page {
  /** @type {Column[]} */
  columns = [];
  /**
   * By position.
   * @type {Map<string, HTMLTableRowElement>}
   */
  lines = new Map();
  head = element("thead", "");
  body = element("tbody", "");
  subscription = new AbortController();
  /** @type {string | Error} */
  standing = "";

  /**
   * @param {View} view
   * @param {number} offset
   */
  constructor(view, offset) {
    this.view = view;
    this.offset = offset;
    this.size = rowsThatFit();
    // A final view has no rows to take a page of, so the latest that it sends are shown.
    const page = view.final ? "" : `&offset=${offset}&limit=${this.size}`;
    follow(
      `${pathOf("views", view.name)}/changes?positions${page}`,
      this.subscription.signal,
      (event) => this.take(event),
      (trouble) => tell(state, trouble ?? this.standing),
    );
  }

  /** @param {ViewEvent} event */
  take(event) {
    const live = this.view.final ? "the latest final rows, at version" : "live at version";
    this.standing = event.errors ? new Error(`failed at version ${event.version}`) : `${live} ${event.version}`;
    if (event.stale && !event.errors) {
      const reasons = event.stale.map(({ dataset, reason }) => `${dataset}: ${reason}`);
      this.standing = new Error(`stale at version ${event.version} (${reasons.join("; ")})`);
    }
    tell(state, this.standing);
    showErrors(event);
    if (!event.changes) return;
    if (event.snapshot) {
      this.lines.clear();
      table.replaceChildren(this.head, this.body);
    }
    if (event.columns) this.setColumns(event.columns);
    this.apply(event.changes, !event.snapshot);
    this.arrange();
  }

  /** @param {Column[]} columns */
  setColumns(columns) {
    const before = this.columns.map(({ name }) => name);
    this.columns = columns;
    this.head.replaceChildren(element("tr", "", ...columns.map(heading)));
    for (const line of this.lines.values()) {
      const cells = [...line.cells];
      line.replaceChildren(...columns.map(({ name }) => cells[before.indexOf(name)] ?? cell(null)));
    }
  }

  /**
   * @param {Change[]} changes
   * @param {boolean} flashes
   */
  apply(changes, flashes) {
    // All the old positions go first, since one row may take another's.
    const lines = changes.map(({ op, pos, oldPos = pos }) => {
      const line = op === "add" ? undefined : this.lines.get(oldPos);
      if (line) this.lines.delete(oldPos);
      return line ?? element("tr", "");
    });
    changes.forEach(({ op, row, old, pos }, at) => {
      if (op === "remove") return;
      this.fill(lines[at], row, old, flashes);
      this.lines.set(pos, lines[at]);
    });
  }

  /**
   * @param {HTMLTableRowElement} line
   * @param {Row} row
   * @param {Row | undefined} old
   * @param {boolean} flashes
   */
  fill(line, row, old, flashes) {
    this.columns.forEach(({ name }, at) => {
      const shown = line.cells.item(at);
      if (shown && old && Object.hasOwn(old, name) && spell(old[name]) === spell(row[name])) return;
      const fresh = cell(row[name]);
      if (shown) shown.replaceWith(fresh);
      else line.append(fresh);
      if (flashes) fresh.animate({ backgroundColor: ["var(--flash)", "transparent"] }, { duration: 1500, easing: "ease-in" });
    });
  }

  arrange() {
    const ordered = [...this.lines].sort(([one], [other]) => (one < other ? -1 : 1)).slice(-this.size);
    this.lines = new Map(ordered);
    const lines = [...this.lines.values()];
    if (lines.length !== this.body.rows.length || lines.some((line, at) => line !== this.body.rows[at])) {
      this.body.replaceChildren(...lines);
    }
    [...this.head.rows[0].cells].forEach((title, at) => {
      title.classList.toggle("number", lines.some((line) => line.cells[at].classList.contains("number")));
    });
    note.textContent = lines.length ? "" : this.view.final ? "Rows appear here as they become final." : "No rows.";
    range.textContent = lines.length ? `${this.offset + 1}–${this.offset + lines.length}` : "";
    [previous.disabled, next.disabled] = [this.offset === 0, lines.length < this.size];
  }
}

/** @type {Page | undefined} */
let page;

function rowsThatFit() {
  const height = parseFloat(getComputedStyle(sheet).getPropertyValue("--row"));
  // The heading takes one, and a scroll bar half of another.
  return Math.max(1, Math.floor(sheet.offsetHeight / height - 1.5));
}

/** @param {Column} column */
function heading({ name, type }) {
  return element("th", "", name, element("small", "", type === "any" ? "" : type));
}

/** @param {unknown} value */
function cell(value) {
  const kind = value instanceof Numeral ? "number" : value === null ? "null" : "";
  return element("td", kind, typeof value === "string" ? value : spell(value));
}

/** @param {Partial<ViewEvent>} event */
function showErrors({ errors: first, errorCount }) {
  errors.replaceChildren();
  if (!first) return;
  const items = first.map(({ view, stage, op, formula, message, row }) => {
    const place = [view && `view ${view}`, `stage ${stage} (${op})`, formula].filter(Boolean).join(", ");
    return element("li", "", element("p", "", element("b", "", place), `: ${message}`), element("pre", "", row ? spell(row) : ""));
  });
  const summary = `This view is failed, with ${counted(Number(errorCount), "error")}. It heals when their causes go.`;
  errors.append(element("p", "bad", summary), element("ul", "", ...items));
}

/**
 * @param {View} view
 * @param {number} offset
 */
function turn(view, offset) {
  page?.subscription.abort();
  page = new Page(view, Math.max(0, offset));
}

/** @param {string} message */
export function showNote(message) {
  page?.subscription.abort();
  [page, pager.hidden, note.textContent] = [undefined, true, message];
  [range.textContent, previous.disabled, next.disabled] = ["", true, true];
  table.replaceChildren();
  showErrors({});
  tell(state, "");
}

/** @param {View} view */
export function showView(view) {
  if (page?.view.name === view.name && page.view.final === view.final) return;
  showNote("");
  pager.hidden = view.final;
  turn(view, 0);
}

/** @param {Dataset} dataset */
export function showDataset({ columns, key, rows }) {
  showNote("To see its rows, make a view from it.");
  tell(state, counted(rows, "row"));
  const line = (/** @type {"th" | "td"} */ tag, /** @type {string[]} */ texts) =>
    element("tr", "", ...texts.map((text) => element(tag, "", text)));
  const lines = columns.map(({ name, type }) => line("td", [name, type, key.includes(name) ? "yes" : ""]));
  table.append(line("th", ["column", "type", "in its key"]), ...lines);
}

previous.onclick = () => page && turn(page.view, page.offset - page.size);
next.onclick = () => page && turn(page.view, page.offset + page.size);
new ResizeObserver(() => page && page.size !== rowsThatFit() && turn(page.view, page.offset)).observe(sheet);
