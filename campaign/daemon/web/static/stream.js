// Follows the page's events. An EventSource could not send the pass.

import { fetchWithPass } from "./access.js";

const RETRY_MS = 1000;
const SILENCE_MS = 10_000; // the daemon writes every few seconds, even with nothing to say

// Reads until the stream ends or falls silent. Returns the status with which it was refused, if it was.
async function read(url, connection, onEvent) {
  let watchdog;
  const expectMore = () => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => connection.abort(), SILENCE_MS);
  };
  expectMore();
  const response = await fetchWithPass(url, { signal: connection.signal });
  if (!response.ok) return response.status;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let block; !(block = await reader.read()).done; expectMore()) {
    const events = (unfinished + block.value).split("\n\n");
    unfinished = events.pop();
    for (const event of events) if (event.startsWith("data: ")) onEvent(JSON.parse(event.slice("data: ".length)));
  }
}

// Calls `onEvent` with each event, and `onLoss` each time that the daemon cannot be followed. It never gives up.
export function follow(url, onEvent, onLoss) {
  let connection;
  async function connect() {
    connection?.abort();
    const mine = (connection = new AbortController());
    if (document.hidden) return; // a browser allows six connections to a host, so a hidden tab gives its own up
    const status = await read(url, mine, onEvent).catch(() => {});
    if (mine !== connection) return;
    onLoss(status);
    setTimeout(() => mine === connection && connect(), RETRY_MS);
  }
  document.addEventListener("visibilitychange", connect);
  connect();
}
