// Building the page. A string only ever becomes a text node, so nothing that a sandbox says can be markup.

// What would hide or reorder text is shown by its number.
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

export function visible(text) {
  return String(text)
    .replaceAll("\r\n", "\n")
    .replace(INVISIBLE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

// el("td.number.bad", ...children). Children that are null or false are left out.
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...children.filter((c) => c !== null && c !== false).map((c) => (c instanceof Node ? c : visible(c))));
  return element;
}

export const byId = (id) => document.getElementById(id);
export const link = (text, parameters) => Object.assign(el("a", text), { href: `#${new URLSearchParams(parameters)}` });
export const button = (text, onclick, disabled = false) => Object.assign(el("button", text), { onclick, disabled });

// What has not changed stays, so that a refresh takes away neither the focus nor a selection.
export function show(parent, ...children) {
  children.forEach((child, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.hasChildNodes() && old.cloneNode().isEqualNode(child.cloneNode()) && !old.onclick) show(old, ...child.childNodes);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

// Draws one page of its rows, however many there are. A column is [title, row => content, class].
export class Table {
  constructor(parent, pageSize, emptyText, columns) {
    Object.assign(this, { parent, pageSize, emptyText, columns, first: 0, rows: [] });
  }

  show(rows = this.rows) {
    this.rows = rows;
    if (!rows.length) return show(this.parent, el("p.empty", this.emptyText));
    this.first = Math.min(this.first, Math.floor((rows.length - 1) / this.pageSize) * this.pageSize);
    const page = rows.slice(this.first, this.first + this.pageSize);
    const head = el("tr", ...this.columns.map(([title, , kind = ""]) => el(`th.${kind}`, title)));
    const body = page.map((row) => el("tr", ...this.columns.map(([, cell, kind = ""]) => el(`td.${kind}`, cell(row)))));
    const table = el("div.scroll", el("table", el("thead", head), el("tbody", ...body)));
    show(this.parent, table, ...(rows.length > this.pageSize ? [this.pager(page.length)] : []));
  }

  pager(shown) {
    const turn = (pages) => () => {
      this.first += pages * this.pageSize;
      this.show();
    };
    const last = this.first + shown;
    return el(
      "div.pager",
      el("span", `${count(this.first + 1)}–${count(last)} of ${count(this.rows.length)}`),
      button("Previous", turn(-1), this.first === 0),
      button("Next", turn(1), last === this.rows.length),
    );
  }
}

const rounded = (value) => String(Number(value.toPrecision(3)));
export const count = (value) => Math.round(value).toLocaleString("en");
export const rate = (value) => `${rounded(value)}/s`;
export const percent = (share) => `${rounded(100 * share)}%`;
export const time = (ms) => new Date(ms).toISOString().replace("T", " ").slice(0, 19) + " UTC";
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = value < 1 ? 0 : Math.min(Math.floor(Math.log2(value) / 10), units.length - 1);
  return `${rounded(value / 1024 ** power)} ${units[power]}`;
}

export function duration(ms) {
  const units = [["d", 864e5], ["h", 36e5], ["min", 6e4], ["s", 1e3]];
  const [name, size] = units.find(([, unit]) => ms >= unit) ?? ["ms", 1];
  return `${rounded(ms / size)} ${name}`;
}

// Red is kept for what must not become a reward.
export const verdict = ({ cause, blame }) => el(blame === "platform" ? "span.bad" : "span", cause ? `${cause} (${blame})` : "");
