// Signing in, choosing the view by the URL's fragment, and keeping it fresh.
import { session } from "./api.js";
import { byId, visible } from "./dom.js";
import { refreshNodes } from "./nodes.js";
import { refreshSandbox } from "./sandbox.js";
import { applyFilter, refreshSandboxes } from "./sandboxes.js";

const REST_FACTOR = 5;
const wanted = (name) => new URLSearchParams(location.hash.slice(1)).get(name);
const troubles = new Map();

function report(source, error) {
  error ? troubles.set(source, error.message) : troubles.delete(source);
  byId("trouble").textContent = visible([...new Set(troubles.values())].join(" "));
  if (error?.status !== 401) return;
  session.token = null;
  showView();
}

// Runs `refresh` again and again, resting longer the longer it takes. Returns a function that hurries it.
function poll(restMs, isWanted, refresh) {
  let [timer, isBusy, isDue] = [0, false, false];
  async function run() {
    isDue = isBusy;
    if (isBusy) return;
    clearTimeout(timer);
    const started = performance.now();
    isBusy = true;
    if (session.token && !document.hidden && isWanted()) await refresh().then(() => report(run), (e) => report(run, e));
    else if (session.token) report(run);
    isBusy = false;
    timer = setTimeout(run, isDue ? 0 : Math.max(restMs, REST_FACTOR * (performance.now() - started)));
  }
  return run;
}

const hurryNodes = poll(2000, () => true, refreshNodes);
const hurryList = poll(3000, () => !wanted("sandbox"), refreshSandboxes);
const hurryDetail = poll(3000, () => wanted("sandbox"), () => refreshSandbox(wanted("sandbox"), hurryDetail));

function showView() {
  const view = !session.token ? "sign-in" : wanted("sandbox") ? "detail" : "overview";
  for (const id of ["sign-in", "detail", "overview"]) byId(id).hidden = id !== view;
  byId("sign-out").hidden = !session.token;
  if (!session.token) return byId("token").focus();
  if (wanted("filter") !== null) {
    byId("filter").value = wanted("filter");
    applyFilter();
    byId("filter").scrollIntoView();
  }
  hurryList();
  hurryDetail();
}

// A reload leaves nothing of what another token saw.
function useToken(token) {
  session.token = token;
  location.reload();
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  /^[!-~]+$/.test(token) ? useToken(token) : report("token", new Error("A token has only visible ASCII characters."));
};
byId("sign-out").onclick = () => useToken(null);
byId("filter").oninput = () => applyFilter();
byId("ended").onchange = hurryList;
window.onhashchange = showView;
showView();
hurryNodes();
