// Line charts of the last five minutes.
import { el, show } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [320, 112, 54, 7, 96];
const [SHORTEST_MS, LONGEST_MS] = [30000, 300000];
const SERIES = ["first", "second"];

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// The next of 1, 2, 4 or 8 times a power of the base.
function roundUp(value, base) {
  if (value <= 0) return 1;
  const power = base ** Math.floor(Math.log(value) / Math.log(base));
  return power * [1, 2, 4, 8, base].find((step) => step * power >= value);
}

export class Chart {
  // `top` fixes the scale. `base` is 2 for bytes.
  constructor(parent, title, names, format, { top, base = 10 } = {}) {
    Object.assign(this, { title, names, format, top, base, points: [], card: el("div.card") });
    parent.append(this.card);
  }

  // One value for each name. Null leaves a gap.
  add(now, values) {
    this.points = [...this.points.filter((point) => point.at > now - LONGEST_MS), { at: now, values }];
    const latest = (i) => this.points.findLast((point) => point.values[i] !== null)?.values[i] ?? null;
    const entry = (name, i) => el(`span.${SERIES[i]}`, `${name} ${latest(i) === null ? "–" : this.format(latest(i))}`);
    show(this.card, el("h2", this.title), el("p.legend", ...this.names.map(entry)), this.draw(now));
  }

  draw(now) {
    const top = this.top ?? roundUp(Math.max(...this.points.flatMap((point) => point.values)), this.base);
    const span = Math.max(SHORTEST_MS, now - this.points[0].at);
    const x = (at) => (WIDTH - 2 - ((now - at) / span) * (WIDTH - 2 - LEFT)).toFixed(1);
    const y = (value) => (BOTTOM - (value / top) * (BOTTOM - TOP)).toFixed(1);
    const grid = [0, top / 2, top].flatMap((value) => [
      svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 6, y: y(value), dy: 3, "text-anchor": "end" }, this.format(value)),
    ]);
    const lines = this.names.map((_, i) => {
      const steps = this.points.map(({ at, values }, n) => {
        const isJoined = n > 0 && this.points[n - 1].values[i] !== null;
        return values[i] === null ? "" : `${isJoined ? "L" : "M"}${x(at)},${y(values[i])}h0`;
      });
      return svg("path", { class: SERIES[i], d: steps.join("") });
    });
    const times = [
      svg("text", { x: LEFT, y: HEIGHT - 2 }, `${Math.round(span / 1000)} s ago`),
      svg("text", { x: WIDTH, y: HEIGHT - 2, "text-anchor": "end" }, "now"),
    ];
    return svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": this.title }, ...grid, ...times, ...lines);
  }
}
