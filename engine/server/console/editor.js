// Edits a definition, and marks its first mistake as it is typed.

/** @import { Kind } from "./api.js" */
import { call, pathOf, Refusal } from "./api.js";
import { element, find, tell } from "./dom.js";

const [form, name, text] = [find("form", "editor"), find("input", "name"), find("textarea", "definition")];
const [marks, verdict] = [find("pre", "marks"), find("p", "verdict")];
const [install, drop] = [find("button", "install"), find("button", "drop")];

/** @type {Kind} */
let kind = "views";
/** Counts edits, so that a late answer is not taken for one about the present text. */
let edits = 0;
/** The address of what is open. */
let opened = "";
/**
 * What has been typed and not installed, by address.
 * @type {Map<string, string>}
 */
const drafts = new Map();

/** @param {unknown} outcome */
function judge(outcome) {
  tell(verdict, outcome);
  marks.replaceChildren();
  if (!(outcome instanceof Refusal && outcome.span)) return;
  const bytes = new TextEncoder().encode(text.value);
  const [start, end] = outcome.span.map((offset) => new TextDecoder().decode(bytes.subarray(0, offset)).length);
  const marked = text.value.slice(start, Math.max(end, start + 1));
  marks.append(text.value.slice(0, start), element("mark", "", marked.trim() ? marked : " "), text.value.slice(start + marked.length));
  marks.scrollTo(text.scrollLeft, text.scrollTop);
}

/**
 * Shows what comes of some work, unless the text has changed meanwhile.
 * @param {() => Promise<string>} work
 */
async function attempt(work) {
  const edit = ++edits;
  const outcome = await work().catch((/** @type {unknown} */ trouble) => trouble);
  if (edit === edits) judge(outcome);
}

/** @param {string} query */
function put(query) {
  return call(pathOf(kind, name.value || "unnamed") + query, { method: "PUT", body: text.value });
}

/**
 * Opens a definition, or with no name a new one.
 * @param {Kind} ofKind
 * @param {string} called
 * @param {{ template: string, isFixed: boolean }} how
 */
export function edit(ofKind, called, { template, isFixed }) {
  [kind, name.value, name.hidden, text.value] = [ofKind, called, called !== "", called ? "" : template];
  [text.readOnly, install.disabled, drop.hidden] = [isFixed, isFixed, isFixed || !called];
  opened = `${kind}/${called}`;
  judge("");
  const edit = edits + 1;
  attempt(async () => {
    text.value = drafts.get(opened) ?? text.value;
    if (drafts.has(opened)) return "These edits are not installed yet.";
    if (!called) return "";
    const definition = await (await call(pathOf(kind, called), { headers: { accept: "application/yaml" } })).text();
    if (edit === edits) text.value = definition;
    return isFixed ? "It has a source, so only the server's document can change it." : "";
  });
}

text.onscroll = () => marks.scrollTo(text.scrollLeft, text.scrollTop);

text.oninput = () => {
  const edit = ++edits;
  drafts.set(opened, text.value);
  marks.replaceChildren();
  setTimeout(() => edit === edits && attempt(() => put("?dryRun").then(() => "No mistakes. Not installed yet.")), 250);
};

text.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) form.requestSubmit();
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(async () => {
    const isTaken = !name.hidden && (await call(pathOf(kind, name.value)).then(Boolean, () => false));
    if (isTaken && !confirm(`Replace ${name.value}?`)) return "";
    await put("");
    drafts.delete(opened);
    location.hash = `${kind}/${encodeURIComponent(name.value)}`;
    return "Installed.";
  });
});

drop.onclick = () => {
  if (!confirm(`Drop ${name.value}${kind === "datasets" ? ", with all its rows" : ""}?`)) return;
  attempt(async () => {
    await call(pathOf(kind, name.value), { method: "DELETE" });
    location.hash = "";
    return "";
  });
};
