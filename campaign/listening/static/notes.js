// Notes on their way to the server. Each stays in the browser's storage until the server has it,
// so one that is typed while the server is away is sent when its listener next opens this run.

import { caller, request } from "./server.js";

const TYPING_PAUSE_MS = 400;
let timer;

const storagePrefix = (run) => `note ${run} ${JSON.stringify(caller.listener)} `;

export function keepNote(run, case_id, text, onError) {
  localStorage.setItem(storagePrefix(run) + case_id, JSON.stringify({ case_id, text, at: Date.now() }));
  clearTimeout(timer);
  timer = setTimeout(() => sendNotes(run).catch(onError), TYPING_PAUSE_MS);
}

export const unsentNote = (run, case_id) => JSON.parse(localStorage.getItem(storagePrefix(run) + case_id))?.text;

// The requests outlive the page, so this also serves as the tab closes.
export function sendNotes(run) {
  clearTimeout(timer);
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(storagePrefix(run)));
  return Promise.all(
    keys.map(async (key) => {
      const stored = localStorage.getItem(key);
      await request("POST", "/note", JSON.parse(stored), { keepalive: true });
      if (localStorage.getItem(key) === stored) localStorage.removeItem(key);
    }),
  );
}
