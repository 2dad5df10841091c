// Builds the page's elements. Text only ever becomes text nodes, never markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * The page's element with this id.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} id
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function find(tag, id) {
  const found = document.querySelector(`${tag}#${id}`);
  if (!found) throw new Error(`the page has no ${tag}#${id}`);
  return /** @type {HTMLElementTagNameMap[Tag]} */ (found);
}

/**
 * Shows a message, in red if it is an error.
 * @param {HTMLElement} place
 * @param {unknown} message
 */
export function tell(place, message) {
  place.textContent = message instanceof Error ? message.message : String(message);
  place.classList.toggle("bad", message instanceof Error);
}

/**
 * Such as "1 row" or "1,200 rows".
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}
