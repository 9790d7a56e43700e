// One sandbox: how it ended, where its create spent its time, its incidents and its journal.
import { get } from "./api.js";
import { Table, button, byId, bytes, count, duration, el, link, show, sum, time, verdict } from "./dom.js";

const card = (title, ...content) => el("section.card", el("h2", title), ...content);

function facts(s) {
  const { spec, ending, usage } = s;
  const pairs = [
    ["State", s.state === "paused" ? `paused (${s.pause_cause})` : s.state],
    ["Cause", ending && verdict(ending)],
    ["Detail", ending?.detail],
    ["Exit code", ending?.main_result && String(ending.main_result.exit_code)],
    ["Node", s.node],
    ["Project", s.project],
    ["Job", spec?.job && link(spec.job, { filter: `job:${spec.job}/` })],
    ["Image", spec && [spec.image, ...spec.layers].join(" + ")],
    ["Backend", spec?.backend],
    ["Command", spec?.argv.join(" ")],
    ...(spec?.labels ?? []).map(({ key, value }) => ["Label", `${key}=${value}`]),
    ["Memory", usage && !ending && `${bytes(usage.memory_bytes)} of ${bytes(spec.memory_bytes)}`],
    ["Created", s.created_unix_ms && time(s.created_unix_ms)],
    ending ? ["Ended", time(ending.at_unix_ms)] : ["Expires", s.expires_unix_ms && time(s.expires_unix_ms)],
  ];
  const list = el("dl", ...pairs.filter(([, value]) => value).flatMap(([name, value]) => [el("dt", name), el("dd", value)]));
  return el("section.card", el("h1.id", s.id), list, Boolean(ending?.main_output) && el("pre.output", ending.main_output));
}

function startTimes({ start_times: times }) {
  if (!times) return card("Start", el("p.empty", "No times are on record."));
  const phases = Object.entries(times);
  const total = sum(phases, ([, us]) => us);
  const parent = el("div");
  new Table(parent, phases.length, "", [
    ["Phase", ([name]) => name.replace("_us", "")],
    ["Time", ([, us]) => duration(us / 1000), "number"],
    ["Share", ([, us]) => Object.assign(el("meter"), { value: us / total })],
  ]).show(phases);
  return card(`Started in ${duration(total / 1000)}`, parent);
}

function incidents(s) {
  const parent = el("div");
  new Table(parent, s.incidents.length, "None.", [
    ["Kind", (i) => i.kind],
    ["Subject", (i) => Object.assign(el("span", i.subject || "(others)"), { title: i.subject }), "id"],
    ["Count", (i) => count(i.count), "number"],
    ["First", (i) => time(i.first_unix_ms), "number"],
    ["Last", (i) => time(i.last_unix_ms), "number"],
  ]).show(s.incidents);
  return card("Incidents", parent);
}

function describe({ call, files }) {
  if (call.exec) return `$ ${call.exec.shell?.text ?? call.exec.argv.join(" ")}`;
  if (call.upload) return `upload of ${count(files)} entries to ${call.upload.path}`;
  if (call.attach) return `input to command ${call.attach.exec_id}`;
  if (call.signal) return `signal ${call.signal.signal} to ${call.signal.shell || `command ${call.signal.exec_id}`}`;
  return call.close_shell ? "close of a shell" : `gap: ${call.gap}`;
}

function conclusion(outcome) {
  if (outcome?.error) return [el("span.bad", `${outcome.error.name}: ${outcome.error.message}`)];
  if (!outcome?.result) return [outcome ? "done" : "still open"];
  const { exit_code, wall_ns, detail } = outcome.result;
  return [verdict(outcome.result), ` · status ${exit_code} · ${duration(wall_ns / 1e6)}${detail && ` · ${detail}`}`];
}

const entry = (e) =>
  el(
    "div.entry",
    el("p.hint", `${e.call.number} · ${time(e.call.at_unix_ms)} · `, ...conclusion(e.outcome)),
    el("pre.command", describe(e)),
    e.more_output_bytes > 0 && el("p.hint", "The end of its output. dsec log has all that was kept."),
    e.output !== "" && el("pre.output", e.output),
  );

// The entry numbers after which each page so far began.
let [shownId, starts, nextStart] = [null, [0], 0];

async function journal(id, refresh) {
  let page;
  try {
    page = await get(`sandboxes/${encodeURIComponent(id)}/journal`, { after: starts.at(-1) });
  } catch (error) {
    return card("Journal", el("p.empty", error.message));
  }
  if (!page.entries.length) return card("Journal", el("p.empty", "It has no entries."));
  const [first, last] = [page.entries[0].call.number, page.entries.at(-1).call.number];
  nextStart = last;
  const pager = el(
    "div.pager",
    el("span", `${count(first)}–${count(last)} of ${count(page.entry_count)}`),
    button("Previous", () => starts.length > 1 && refresh(starts.pop()), starts.length === 1),
    button("Next", () => starts.at(-1) !== nextStart && refresh(starts.push(nextStart)), !page.has_more),
  );
  return card("Journal", el("div", ...page.entries.map(entry)), pager);
}

// `refresh` has this called again at once.
export async function refreshSandbox(id, refresh) {
  if (id !== shownId) {
    [shownId, starts] = [id, [0]];
    byId("detail").replaceChildren();
  }
  const back = el("p.hint", link("← All sandboxes", {}));
  // A journal outlasts its sandbox's description.
  const described = await get(`sandboxes/${encodeURIComponent(id)}`).then(
    (s) => [el("div.pair", facts(s), startTimes(s)), incidents(s)],
    (error) => (error.status === 404 ? [card("Not found", el("p.empty", error.message))] : Promise.reject(error)),
  );
  const entries = await journal(id, refresh);
  if (id === shownId) show(byId("detail"), back, ...described, entries);
}
