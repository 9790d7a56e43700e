// The totals, the charts and the table of nodes.
import { get } from "./api.js";
import { Chart } from "./charts.js";
import { Table, byId, bytes, count, duration, el, link, percent, rate, show, sum } from "./dom.js";

const creates = new Chart(byId("charts"), "Create rate", ["ready", "faults"], rate);
const latency = new Chart(byId("charts"), "Create latency", ["median", "p99"], duration);
const memory = new Chart(byId("charts"), "Memory", ["in use", "page cache"], bytes, { base: 2 });
const cache = new Chart(byId("charts"), "Image cache hits", ["of chunk reads"], percent, { top: 1 });

function standing(node) {
  if (node.state !== "alive") return el(node.state === "suspect" ? "span.warn" : "span.bad", node.state);
  if (node.admission === "open") return el("span.good", node.front_only ? "front-end" : "open");
  return Object.assign(el("span.warn", node.admission), { title: node.admission_detail });
}

const ifRuns = (cell) => (node) => (node.usage ? cell(node) : "");
const table = new Table(byId("nodes"), 10, "None.", [
  ["Node", (n) => link(n.id, { filter: n.id }), "id"],
  ["Host", (n) => n.hostname],
  ["State", standing],
  ["Version", (n) => n.version],
  ["Sandboxes", (n) => (n.front_only ? "" : `${count(n.sandboxes)} of ${count(n.max_sandboxes)}`), "number"],
  ["Spares", ifRuns((n) => count(n.spares)), "number"],
  ["Memory", ifRuns((n) => `${bytes(n.usage.memory_bytes)} of ${bytes(n.usage.memory_budget_bytes)}`), "number"],
  ["Cores", ifRuns((n) => `${(n.usage.millicpus / 1000).toFixed(1)} of ${n.usage.cpus}`), "number"],
  ["Disk free", (n) => (n.disk_bytes ? bytes(n.disk_free_bytes) : ""), "number"],
  ["Up", (n) => (n.activity ? duration(n.activity.uptime_ms) : ""), "number"],
]);

const ofCreates = (value) => (node) => sum(node.activity.creates, value);
const blamed = (counts) => sum(counts, (c) => (c.blame === "platform" ? c.count : 0));
const faultsOf = ({ activity: a }) => blamed(a.endings) + blamed(a.execs) + blamed(a.steps) + sum(a.creates, (c) => c.faults);

// As Prometheus estimates it: in a straight line within its bucket.
function quantile(share, total, bounds, atMost) {
  if (!total) return null;
  const i = atMost.findIndex((reached) => reached >= share * total);
  if (i < 0) return bounds.at(-1) / 1000;
  const [low, below] = i ? [bounds[i - 1], atMost[i - 1]] : [0, 0];
  return (low + ((bounds[i] - low) * (share * total - below)) / (atMost[i] - below)) / 1000;
}

let earlier = new Map();

function chart(nodes) {
  // A daemon that has restarted counts from zero again, and an older one does not count.
  const pairs = nodes
    .map((node) => [earlier.get(node.id), node])
    .filter(([then, now]) => then?.activity && now.activity?.uptime_ms > then.activity.uptime_ms);
  earlier = new Map(nodes.map((node) => [node.id, node]));
  const growth = (value) => sum(pairs, ([then, now]) => value(now) - value(then));
  const perSecond = (value) =>
    pairs.length ? sum(pairs, ([a, b]) => (1000 * (value(b) - value(a))) / (b.activity.uptime_ms - a.activity.uptime_ms)) : null;
  const now = performance.now();
  const ready = ofCreates((c) => c.ready);
  creates.add(now, [perSecond(ready), perSecond(ofCreates((c) => c.faults))]);
  const bounds = pairs[0]?.[1].activity.bucket_bounds_us ?? [];
  const atMost = bounds.map((_, i) => growth(ofCreates((c) => c.buckets[i])));
  latency.add(now, [0.5, 0.99].map((share) => quantile(share, growth(ready), bounds, atMost)));
  memory.add(now, [sum(nodes, (n) => n.usage?.memory_bytes ?? 0), sum(nodes, (n) => n.usage?.cache_bytes ?? 0)]);
  const [hits, misses] = [growth((n) => n.images.cache_hits), growth((n) => n.images.cache_misses)];
  cache.add(now, [hits + misses ? hits / (hits + misses) : null]);
}

export async function refreshNodes() {
  const { nodes } = await get("nodes");
  const counting = nodes.filter((node) => node.activity);
  const alive = nodes.filter((node) => node.state === "alive");
  const faults = sum(counting, faultsOf);
  const tile = (name, value, kind = "") => el("div.card", el("span", name), el(`strong.${kind}`, value));
  show(
    byId("totals"),
    tile("Nodes alive", `${count(alive.length)} of ${count(nodes.length)}`, alive.length < nodes.length ? "warn" : ""),
    tile("Sandboxes", count(sum(alive, (n) => n.sandboxes))),
    tile("Created since start", count(sum(counting, ofCreates((c) => c.ready)))),
    tile("Commands and calls", count(sum(counting, ({ activity: a }) => sum([...a.execs, ...a.steps], (c) => c.count)))),
    tile("Platform faults", count(faults), faults ? "bad" : ""),
  );
  chart(nodes);
  const isWell = (node) => node.state === "alive" && node.admission === "open";
  table.show(nodes.toSorted((a, b) => isWell(a) - isWell(b)));
}
