// The admin API, and the token for it.

const apiRoot = `${location.pathname.replace(/\/$/, "")}/api`;
const tokenSlot = `token ${apiRoot}`;

// A link carries the token in its fragment, which browsers never send. It is kept for this tab only.
function takeTokenFromLink() {
  const linked = location.hash.match(/^#token=(.+)/);
  if (!linked) return;
  history.replaceState(null, "", location.pathname);
  sessionStorage.setItem(tokenSlot, decodeURIComponent(linked[1]));
}

function request(path, { method = "GET", body, headers = {} } = {}) {
  const token = sessionStorage.getItem(tokenSlot);
  if (token) headers.Authorization = `Bearer ${token.replace(/[^!-~]/g, "?")}`;
  return fetch(apiRoot + path, { method, body, headers, signal: AbortSignal.timeout(10000) });
}

