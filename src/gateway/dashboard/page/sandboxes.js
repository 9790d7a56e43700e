// The tables of jobs and of sandboxes. All rows are fetched, so that filtering needs no request; one page is drawn.
import { get } from "./api.js";
import { Table, byId, bytes, count, duration, el, link, time, verdict } from "./dom.js";

const [ROWS_MAX, PROJECTS_MAX] = [100000, 20];

function rowOf([id, state, project, job, image, backend, cause, blame, created, incidents, memory]) {
  const words = [id, state, project, `job:${job}/`, image, backend, cause, blame].join(" ").toLowerCase();
  return { id, state, project, job, image, backend, cause, blame, created, incidents, memory, words };
}

const marked = (kind, value) => el(value ? `span.${kind}` : "span", count(value));

const sandboxTable = new Table(byId("sandboxes"), 25, "No sandbox matches.", [
  ["Id", (s) => link(s.id, { sandbox: s.id }), "id"],
  ["State", (s) => el(s.state === "running" ? "span.good" : "span", s.state)],
  ["Cause", verdict],
  ["Project", (s) => s.project],
  ["Job", (s) => s.job],
  ["Image", (s) => s.image],
  ["Backend", (s) => s.backend],
  ["Memory", (s) => (s.state === "ended" ? "" : bytes(s.memory)), "number"],
  ["Incidents", (s) => marked("warn", s.incidents), "number"],
  ["Created", (s) => time(s.created), "number"],
]);

const jobTable = new Table(byId("jobs"), 10, "No job has been opened, and no sandbox names one.", [
  ["Job", (j) => link(j.name, { filter: `job:${j.name}/` })],
  ["Project", (j) => j.project],
  ["Lease", (j) => el({ active: "span.good", lapsed: "span.bad" }[j.lease?.state] ?? "span", j.lease?.state ?? "–")],
  ["Renewed", (j) => (j.lease ? `${duration(Math.max(0, Date.now() - j.lease.renewed_unix_ms))} ago` : "")],
  ["Live", (j) => count(j.live), "number"],
  ["Paused", (j) => count(j.paused), "number"],
  ["Ended", (j) => count(j.ended), "number"],
  ["Ended by the platform", (j) => marked("bad", j.faults), "number"],
  ["Incidents", (j) => marked("warn", j.incidents), "number"],
]);

let rows = [];

export function applyFilter(fromStart = true) {
  const wanted = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  if (fromStart) sandboxTable.first = 0;
  sandboxTable.show(rows.filter((row) => wanted.every((word) => row.words.includes(word))));
}

async function fetchRows() {
  const found = [];
  let [next, unreachable] = ["", 0];
  do {
    const page = await get("sandboxes", { page: next, ended: byId("ended").checked ? "1" : "" });
    found.push(...page.rows.map(rowOf));
    unreachable += page.unreachable_nodes;
    next = page.next;
  } while (next && found.length < ROWS_MAX);
  const gaps = [
    unreachable && `${unreachable} of the nodes did not answer, so their sandboxes are missing.`,
    next && `Only the first ${count(found.length)} are listed. Leave out the ended ones, or use a project's token.`,
  ].filter(Boolean);
  Object.assign(byId("partial"), { hidden: !gaps.length, textContent: gaps.join(" ") });
  return found.sort((a, b) => b.created - a.created);
}

// Leases are listed project by project: the token's own, and those whose sandboxes name a job.
async function fetchJobs() {
  const jobs = new Map();
  const jobOf = (project, name) => {
    const key = `${project} ${name}`;
    if (!jobs.has(key)) jobs.set(key, { project, name, live: 0, paused: 0, ended: 0, faults: 0, incidents: 0 });
    return jobs.get(key);
  };
  for (const row of rows.filter((r) => r.job)) {
    const job = jobOf(row.project, row.job);
    job[row.state === "ended" || row.state === "paused" ? row.state : "live"]++;
    job.faults += row.blame === "platform";
    job.incidents += row.incidents;
  }
  const projects = [...new Set(["", ...[...jobs.values()].map((job) => job.project)])].slice(0, PROJECTS_MAX);
  // A cluster without etcd has no leases, and one whose etcd is down still has sandboxes to show.
  for (const answer of await Promise.allSettled(projects.map((project) => get("jobs", { project }))))
    for (const lease of answer.value?.list.jobs ?? []) jobOf(answer.value.project, lease.name).lease = lease;
  return [...jobs.values()].sort((a, b) => b.live + b.paused - a.live - a.paused || a.name.localeCompare(b.name));
}

export async function refreshSandboxes() {
  rows = await fetchRows();
  applyFilter(false);
  jobTable.show(await fetchJobs());
}
