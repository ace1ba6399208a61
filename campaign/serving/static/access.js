// The browser's pass. Only pages of this origin can read where it is kept, and it is sent only when they ask.

const STORED_AS = "campaign pass";

// Fetches from the page's own server. The pass is read each time, as another tab may have been given a newer one.
export function fetchWithPass(url, options = {}, pass = localStorage.getItem(STORED_AS)) {
  return fetch(url, { ...options, headers: { ...options.headers, authorization: `Bearer ${pass}` } });
}

// Fetches the page that is in the address bar. A pass that came with the address is kept only if it works.
export async function fetchThisPage() {
  const offered = location.hash.match(/^#pass=(\w+)$/)?.[1];
  const url = location.href.replace(/#.*/, "");
  if (offered) history.replaceState(null, "", url);
  const response = await fetchWithPass(url, { headers: { accept: "text/html" } }, offered);
  if (offered && response.status !== 401) localStorage.setItem(STORED_AS, offered);
  return response;
}

// Hands an answer to the browser as a download, under the name that the server gave it.
export async function saveAsFile(response) {
  const name = response.headers.get("content-disposition").match(/filename\*=utf-8''(.*)/)[1];
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: decodeURIComponent(name) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
