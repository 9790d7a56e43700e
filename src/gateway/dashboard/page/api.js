// Asking the daemon, with the token that this tab keeps.

const PATIENCE_MS = 30000;

export const session = {
  get token() {
    return sessionStorage.getItem("dsec-token");
  },
  set token(value) {
    value ? sessionStorage.setItem("dsec-token", value) : sessionStorage.removeItem("dsec-token");
  },
};

export async function get(path, parameters = {}) {
  const options = { headers: { Authorization: `Bearer ${session.token}` }, signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch(`api/${path}?${new URLSearchParams(parameters)}`, options).catch(() => {
    throw new Error("The daemon does not answer. What is shown may be out of date.");
  });
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.detail), { status: response.status });
  return body;
}
