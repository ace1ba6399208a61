// The listening page. The server holds every answer; this only knows which item is on screen.
// It has one address and adds nothing to the history, so Back cannot lead to another listener's clips.

import { keepNote, sendNotes, unsentNote } from "./notes.js";
import { drawClip } from "./picture.js";
import { Clip, stop } from "./player.js";
import { draw, itemsOf, listenerLabel, momentsOf } from "./screens.js";
import { Refusal, StalePage, caller, request, urlOf } from "./server.js";

const POLL_MS = 2000;
const DOUBLE_TAP_MS = 800; // longer than the slowest one

const [screen, refusal, connection, who] = ["screen", "refusal", "connection", "who"].map((id) =>
  document.getElementById(id),
);
const runPage = location.pathname.match(/^(.+)\/listen\/$/)?.[1]; // the daemon serves this page below it
const findAll = (selector) => [...screen.querySelectorAll(selector)];
let state; // what the server last said: see page_state.py
let view; // the name of the screen that is drawn
let at = 0; // the index of the item on screen
let shownAt = 0,
  markedAt = 0; // when the screen appeared, and when a defect was last marked
let audio = { clips: [] }; // of the item on screen
let isBusy = false,
  isPolling = false;
let requests = 0; // counted, so that a poll can tell when it was overtaken
const typedMeanwhile = new Map(); // notes, by case, that the answer to the present request may be too old to hold

const currentItem = () => itemsOf(state, view)?.[at];

function showError(error) {
  if (error instanceof StalePage) return reloadPage(error.message);
  refusal.textContent = error.message;
  refusal.hidden = false;
}

function reloadPage(why) {
  sessionStorage.setItem("notice", `${why}. It has been loaded again.`);
  location.reload();
}

// Sends a request, takes the new state and calls `then`.
// One goes at a time, so that a key pressed twice cannot answer the next item unheard.
async function send(method, path, values, then = () => show(homeView())) {
  if (isBusy) return;
  isBusy = true;
  requests += 1;
  typedMeanwhile.clear();
  try {
    if (state?.clips && state.listener === caller.listener) await sendNotes(state.run);
    acceptState(await request(method, path, values));
    refusal.hidden = true;
    then();
  } catch (error) {
    if (error instanceof Refusal && !(error instanceof StalePage)) await catchUp(path === "/screen");
    showError(error);
  }
  isBusy = false;
}

// After a refusal, shows how things really stand.
async function catchUp(wasTheNameRefused) {
  if (wasTheNameRefused) caller.listener = null;
  const before = state?.screen;
  await request("GET", "/screen", { at_a_clip: view === "clips" }).then(
    (next) => {
      acceptState(next);
      if (state.screen === before) show(view, at);
      else show(homeView());
    },
    () => {},
  );
}

function acceptState(next) {
  if (caller.edition && caller.edition !== next.edition)
    throw new StalePage("This page was from an earlier test or another run");
  state = next;
  connection.hidden = true;
  Object.assign(caller, { listener: state.listener, edition: state.edition });
  if (state.listener === null) sessionStorage.removeItem("listener");
  else sessionStorage.setItem("listener", state.listener);
  for (const clip of state.clips ?? [])
    clip.note = typedMeanwhile.get(clip.case_id) ?? unsentNote(state.run, clip.case_id) ?? clip.note;
}

// Where a listener belongs who has just come to the server's screen.
function homeView() {
  const hasMore = (name) => itemsOf(state, name).some((item) => !item.answer);
  if (state.screen === "pairs") return hasMore("pairs") ? "pairs" : "handIn";
  if (state.screen === "review") return hasMore("flags") ? "flags" : "summary";
  return state.screen;
}

// The first item after `from` that has no answer; failing that, any such item; failing that, `from` itself.
function nextUnanswered(items, from) {
  const open = [...items.keys()].filter((index) => !items[index].answer);
  return open.find((index) => index > from) ?? open[0] ?? Math.max(from, 0);
}

const firstToShow = (items) => (view === "clips" ? 0 : nextUnanswered(items, -1));

// Draws a view at the item `index`, or else where the listener should go on.
function show(wanted, index) {
  const items = itemsOf(state, wanted);
  if (items?.length === 0) return show(homeView());
  const focused = document.activeElement;
  const before = JSON.stringify([view, at]);
  view = wanted;
  at = items ? Math.min(index ?? firstToShow(items), items.length - 1) : 0;
  const hasMoved = before !== JSON.stringify([view, at]);
  const wouldUnblind = Boolean(items && state.would_unblind?.length);
  screen.replaceChildren(...draw(state, wouldUnblind ? "unblindWarning" : view, at));
  who.replaceChildren(...listenerLabel(state));
  if (hasMoved || !items) shownAt = performance.now();
  if (hasMoved) scrollTo(0, 0);
  restoreFocus(focused, hasMoved);
  loadAudio(wouldUnblind ? [] : sourcesOfItem());
  if (state.clips) sendNotes(state.run).catch(showError);
}

// Puts the focus back after a redraw. It never lands on something that a stray Space would set off.
function restoreFocus(focused, hasMoved) {
  const mayKeep = focused.id && (!hasMoved || focused.id === "pick");
  const redrawn = mayKeep && document.getElementById(focused.id);
  const target = document.getElementById("name") || redrawn || screen.querySelector("h1");
  target.focus({ preventScroll: true });
  if (redrawn?.id === "note") redrawn.setSelectionRange(focused.selectionStart, focused.selectionEnd);
}

function sourcesOfItem() {
  if (view === "pairs") return ["a", "b"].map((side) => [`/pairs/${at}/${side}.wav`]);
  return currentItem() ? [["/clip.wav", { case_id: currentItem().case_id }]] : [];
}

// Fetches the item's clips, unless they are the ones already loaded.
function loadAudio(sources) {
  const key = sources.map((source) => urlOf(...source)).join();
  if (key !== audio.key || audio.hasFailed) {
    stop();
    const mine = { key, clips: [] };
    audio = mine;
    Promise.all(sources.map(([path, values]) => request("GET", path, values, { read: Clip.of }))).then(
      (clips) => (mine.clips = clips),
      (error) => {
        mine.hasFailed = true;
        if (mine === audio) showError(error);
      },
    );
  }
  refreshControls();
}

// Draws the clip once it has loaded, and moves the line that shows where it is playing.
function refreshPicture(clip) {
  const canvas = screen.querySelector("canvas");
  if (!canvas.dataset.drawn) drawClip(canvas, clip.buffer);
  canvas.dataset.drawn = true;
  const playhead = screen.querySelector(".playhead");
  playhead.hidden = !clip.playing;
  playhead.style.left = `${100 * clip.fraction}%`;
}

// Enables each button that may be pressed now, and moves the position bars.
function refreshControls() {
  const { clips, hasFailed } = audio;
  for (const button of findAll("[data-final]")) button.disabled = performance.now() - shownAt < DOUBLE_TAP_MS;
  const hint = document.getElementById("hint");
  if (!hint) return;
  const item = currentItem();
  const isLocked = item.answer === "confirmed" && !item.is_unsigned;
  const mayAnswer = item.answer || (clips.length && clips.every((clip) => clip.wasHeard));
  for (const button of findAll("[data-answer]")) button.disabled = isLocked || !mayAnswer;
  for (const button of findAll("[data-defect]"))
    button.disabled = !item.answer && !clips["ab".indexOf(button.dataset.defect)]?.wasHeard;
  for (const button of findAll("[data-play]")) {
    button.disabled = !clips.length;
    button.setAttribute("aria-pressed", clips[button.dataset.play]?.playing === "all");
  }
  for (const button of findAll("[data-moment]")) {
    button.disabled = !clips.length;
    button.setAttribute("aria-pressed", clips[0]?.playing === button.dataset.moment);
  }
  for (const bar of findAll("progress[data-seek]")) bar.value = clips[bar.dataset.seek]?.fraction ?? 0;
  if (view !== "pairs" && clips.length) refreshPicture(clips[0]);
  screen.querySelector("[data-reload]").hidden = !hasFailed;
  let words = mayAnswer ? "" : `Play ${clips.length > 1 ? "both" : "it"} before you answer.`;
  if (isLocked) words = "You have signed this defect.";
  if (!clips.length) words = hasFailed ? "The audio did not load." : "Loading…";
  if (hint.textContent !== words) hint.textContent = words;
}

// Sends the answer, and moves to the next item that has none.
// After the last answer the page stays where it is, so a second tap meets the same button.
// It also stays if a note was begun while the answer was on its way.
function answer(value) {
  const item = currentItem();
  const { note } = item;
  const moveOn = () => {
    const stays = view === "clips" || item.note !== note;
    show(view, stays ? at : nextUnanswered(itemsOf(state, view), at));
  };
  if (view === "pairs") return send("POST", `/pairs/${at}`, { answer: value }, moveOn);
  const { case_id, reasons, answer: shown } = item;
  send("POST", "/clip", { case_id, answer: value, shown: shown ?? "none", reasons: reasons.length }, moveOn);
}

const leave = () => request("POST", "/leave", {}, { keepalive: true }).catch(() => {});

async function switchListener(name) {
  if (state?.clips) {
    sendNotes(state.run).catch(() => {}); // they stay in the browser's storage
    leave();
  }
  const before = caller.listener;
  caller.listener = name;
  await send("GET", "/screen");
  if (state && state.listener !== caller.listener) caller.listener = before; // no answer, so the page is still theirs
}

// What a press does, by the data attribute that its button has.
const ACTIONS = {
  play: (index) => (audio.clips[index].playing === "all" ? stop() : audio.clips[index].play()),
  moment(name) {
    const [clip] = audio.clips;
    const item = currentItem();
    if (clip.playing === name) stop();
    else clip.playAround(name, name === "each" ? momentsOf(item) : [item.reasons[name].moment]);
  },
  seek: (index, event) => audio.clips[index]?.play(Math.max(0, event.offsetX / event.target.clientWidth)),
  reload() {
    refusal.hidden = true;
    loadAudio(sourcesOfItem());
  },
  answer,
  defect(side) {
    const isMarked = currentItem().defects.includes(side);
    if (isMarked && performance.now() - markedAt < DOUBLE_TAP_MS) return; // a double tap must not take it back
    send("POST", `/pairs/${at}/${side}`, { defect: !isMarked }, () => {
      markedAt = performance.now();
      show(view, at);
    });
  },
  go: (index) => show(view, Number(index)),
  view: (name) => (name === "home" ? send("GET", "/screen") : show(name)),
  open: (index) => show("clips", Number(index)),
  listener: (name) => switchListener(name || null),
  unblind: () => send("POST", "/unblind", {}, () => show(view, at)),
  post: (path) => send("POST", path, path === "/sign" ? { summary: state.summary } : {}),
};

document.addEventListener("click", (event) => {
  const data = event.target.closest("button, [data-seek]")?.dataset ?? {};
  const action = Object.keys(ACTIONS).find((name) => name in data);
  const isSecondTap = event.detail > 1 && !["play", "moment", "seek", "go"].includes(action);
  if (!action || isBusy || isSecondTap) return;
  ACTIONS[action](data[action], event);
  refreshControls();
});

screen.addEventListener("input", ({ target }) => {
  if (target.id === "pick") show(view, Number(target.value));
  if (target.id !== "note") return;
  currentItem().note = target.value;
  typedMeanwhile.set(currentItem().case_id, target.value);
  keepNote(state.run, currentItem().case_id, target.value, showError);
});

screen.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!isBusy) switchListener(document.getElementById("name").value);
});

document.addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.target.id !== "name" && ["Enter", "Escape"].includes(event.key)) event.target.blur();
    return;
  }
  if (event.key === "Escape") stop();
  const button = findAll("[data-key]").find(({ dataset }) => dataset.key.toLowerCase() === event.key.toLowerCase());
  if (button) event.preventDefault();
  button?.click();
});

// A phone may end a hidden tab without another event.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) poll();
  else if (state?.clips) sendNotes(state.run).catch(() => {});
});

addEventListener("pagehide", () => {
  if (!state?.clips) return;
  sendNotes(state.run).catch(() => {});
  leave();
});

// A page that Back restores from memory may hold another listener's clips.
addEventListener("pageshow", (event) => event.persisted && location.reload());

const differs = (one, other) => JSON.stringify(one) !== JSON.stringify(other);

async function pollForResult(isNewest) {
  const next = await request("GET", "/screen");
  if (!isNewest() || view !== "result" || !differs(next, state)) return;
  acceptState(next);
  show(homeView());
}

// Says that the page is open, and learns of anyone who has begun to vote in another tab.
// They must not hear the clip that this one has loaded.
async function sendHeartbeat(isNewest) {
  const { would_unblind } = await request("POST", "/heartbeat");
  if (!isNewest() || !state.clips || !differs(would_unblind, state.would_unblind)) return;
  state.would_unblind = would_unblind;
  show(view, at);
}

// Tells the server that someone is still listening, and brings news to someone who waits.
async function poll() {
  if (isBusy || isPolling || !state || (runPage && document.hidden)) return; // the daemon needs no keeping alive
  const hasNoListener = state.is_informal || ["welcome", "query"].includes(view);
  if (hasNoListener || (view === "result" && state.is_ending)) return;
  isPolling = true;
  const before = requests;
  try {
    await (view === "result" ? pollForResult : sendHeartbeat)(() => requests === before);
    connection.hidden = true;
  } catch (error) {
    connection.hidden = view !== "result"; // another listener may yet change a result
    if (error instanceof StalePage) reloadPage("This page was from an earlier test or another run");
  }
  isPolling = false;
}

if (runPage) Object.assign(document.getElementById("back"), { href: runPage, hidden: false });

setInterval(refreshControls, 50);
setInterval(poll, POLL_MS);
const notice = sessionStorage.getItem("notice");
sessionStorage.removeItem("notice");
await send("GET", "/screen");
if (notice) showError(new Error(notice));
