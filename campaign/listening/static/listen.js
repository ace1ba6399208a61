// The listening page. The server holds every answer; this only knows which item is on screen.

import { Clip, stop } from "./player.js";
import { draw, whoIs } from "./screens.js";

const [screen, refusal, who] = ["screen", "refusal", "who"].map((id) => document.getElementById(id));
const all = (selector) => [...screen.querySelectorAll(selector)];
let listener = new URLSearchParams(location.search).get("listener");
let state, at = 0, clips = [], isBusy = false, savingNote;

async function ask(method, path, values = {}) {
  const query = new URLSearchParams({ ...values, ...(listener !== null && { listener }) });
  const response = await fetch(`${path}?${query}`, { method }).catch(() => {
    throw new Error("campaign listen has stopped. Your earlier answers are kept: start it again to go on.");
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  const detail = isJson ? (await response.json()).detail : await response.text();
  throw new Error(typeof detail === "string" ? detail : "That was not accepted.");
}

function complain(error) {
  refusal.textContent = error.message;
  refusal.hidden = false;
}

// One request at a time, so that a key pressed twice cannot answer the next item unheard.
async function send(method, path, values) {
  if (isBusy) return;
  isBusy = true;
  await savingNote;
  try {
    arrive(await (await ask(method, path, values)).json());
    refusal.hidden = true;
  } catch (error) {
    if (!state) listener = null;
    await ask("GET", "/screen").then((response) => response.json()).then(arrive, () => {});
    complain(error);
  }
  isBusy = false;
}

function arrive(next) {
  const from = next.screen === state?.screen ? at : 0;
  state = next;
  history.replaceState(null, "", state.listener ? `/?${new URLSearchParams({ listener: state.listener })}` : "/");
  const items = state.items ?? [];
  const unanswered = [...items.keys()].filter((index) => !items[index].answer);
  show(unanswered.find((index) => index >= from) ?? unanswered[0] ?? Math.min(from, items.length - 1));
  if (!unanswered.length) screen.querySelector("[data-sign]")?.focus();
}

function show(index) {
  stop();
  at = index;
  const mine = (clips = []);
  screen.replaceChildren(...draw(state, at));
  who.replaceChildren(...whoIs(state));
  document.getElementById("name")?.focus();
  if (!state.items) return;
  const requests = state.screen === "pairs"
    ? ["a", "b"].map((side) => ask("GET", `/pairs/${at}/${side}.wav`))
    : [ask("GET", "/flag.wav", { case_id: state.items[at].case_id })];
  Promise.all(requests.map((request) => request.then(Clip.of))).then(
    (loaded) => { mine.push(...loaded); refresh(); },
    (error) => mine === clips && complain(error),
  );
  refresh();
}

function refresh() {
  if (!state?.items) return;
  const mayAnswer = state.items[at].answer || (clips.length && clips.every((clip) => clip.wasHeard));
  for (const button of all("[data-answer]")) button.disabled = !mayAnswer;
  for (const button of all("[data-play]")) {
    button.disabled = !clips.length;
    button.setAttribute("aria-pressed", Boolean(clips[button.dataset.play]?.isPlaying));
  }
  for (const bar of all("[data-seek]")) bar.value = clips[bar.dataset.seek]?.fraction ?? 0;
  const hint = document.getElementById("hint");
  const words = !clips.length ? "Loading…" : mayAnswer ? "" : `Play ${clips.length > 1 ? "both" : "it"} before you answer.`;
  if (hint.textContent !== words) hint.textContent = words;
}

function answer(value) {
  if (state.screen === "pairs") return send("POST", `/pairs/${at}`, { answer: value });
  const { case_id, reasons } = state.items[at];
  return send("POST", "/flag", { case_id, answer: value, reasons: reasons.length, note: document.getElementById("note").value });
}

async function enter(name) {
  listener = name;
  state = undefined;
  await send("GET", "/screen");
}

screen.addEventListener("click", (event) => {
  const target = event.target.closest("button, progress");
  const data = target?.dataset ?? {};
  if (isBusy) return;
  if (data.play) clips[data.play].isPlaying ? stop() : clips[data.play].play();
  if (data.seek) clips[data.seek]?.play(Math.max(0, event.offsetX / target.clientWidth));
  if (data.answer) answer(data.answer);
  if (data.go) show(Number(data.go));
  if (data.listener) enter(data.listener);
  if ("sign" in data) send("POST", "/sign");
  refresh();
});

// A note that is typed after the verdict belongs to it too.
screen.addEventListener("change", ({ target }) => {
  const item = state.items?.[at];
  if (target.id !== "note" || !item.answer) return;
  item.note = target.value;
  const values = { case_id: item.case_id, answer: item.answer, reasons: item.reasons.length, note: item.note };
  savingNote = ask("POST", "/flag", values).catch(complain);
});

screen.addEventListener("submit", (event) => {
  event.preventDefault();
  enter(document.getElementById("name").value);
});

document.addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input")) {
    if (event.target.id === "note" && ["Enter", "Escape"].includes(event.key)) event.target.blur();
    return;
  }
  if (event.key === "Escape") stop();
  const button = all("[data-key]").find(({ dataset }) => dataset.key.toLowerCase() === event.key.toLowerCase());
  if (button) event.preventDefault();
  button?.click();
});

setInterval(refresh, 50);
send("GET", "/screen");
