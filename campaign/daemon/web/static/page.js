// The server renders and escapes all HTML. This puts it in place, and presses buttons.

import { fetchWithPass, saveAsFile } from "./access.js";
import { parse, patch } from "./patch.js";
import { follow } from "./stream.js";

const NO_ANSWER = "The daemon does not answer.";
const WHY_NOT_LIVE = { 401: "open the address that campaign status shows", 404: "this is no longer there" };
const DOUBLE_PRESS_MS = 800;
const FINGER_PX = 30;
const UNDO_MS = 30_000;

const byId = (id) => document.getElementById(id);
let lastPress = { timeStamp: -Infinity };
let undoTimer;

function say(id, words) {
  if (byId(id).textContent !== words) byId(id).textContent = words;
  byId(id).hidden = !words;
}

function update({ parts, rows }) {
  say("connection", "");
  if (byId("refusal").textContent === NO_ANSWER) say("refusal", "");
  for (const [id, html] of Object.entries(parts)) {
    const hadFocus = byId(id).contains(document.activeElement);
    patch(byId(id), parse(html));
    if (hadFocus && !byId(id).contains(document.activeElement)) focusOn(byId(byId("done").hidden ? id : "done"));
  }
  // Rows are only ever added, so audio that is playing goes on.
  for (const row of rows.map((html) => parse(html).firstElementChild)) if (!byId(row.id)) byId("cases").append(row);
}

// For when the focused button has gone. The focus never moves to another, which a second Enter would press.
function focusOn(part) {
  part.tabIndex = -1;
  part.focus({ preventScroll: true });
}

async function ask(url, method = "GET") {
  const response = await fetchWithPass(url, { method }).catch(() => Promise.reject(new Error(NO_ANSWER)));
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).detail : await response.text());
}

// The ticked boxes of this name, as pairs for a query.
function ticked(name) {
  const boxes = [...document.querySelectorAll(`input[name=${name}]:checked`)];
  if (!boxes.length) throw new Error(`Tick at least one ${name} first.`);
  return boxes.map(({ value }) => [name, value]);
}

const withQuery = (url, pairs) => `${url}?${new URLSearchParams(pairs)}`;
const change = async (url) => (await ask(url, "POST")).json().catch(() => null);

function offerUndo(jobs, { done, undo }) {
  byId("what-was-done").textContent = `${done}: ${jobs.map(({ id, arm }) => `${id} (${arm})`).join(", ")}`;
  Object.assign(byId("undo").dataset, { revert: undo, ids: jobs.map(({ id }) => id).join() });
  byId("done").hidden = false;
  if (document.activeElement.matches('[tabindex="-1"]')) focusOn(byId("done")); // the button went before its answer came
  clearTimeout(undoTimer);
  undoTimer = setTimeout(() => (byId("done").hidden = true), UNDO_MS);
}

// What a press does, by the data attribute that its element has. Each is given that attribute, and all of them.
const ACTIONS = {
  async post(url, data) {
    const jobs = [];
    for (const each of data.each ? ticked(data.each).map((pair) => withQuery(url, [pair])) : [url]) {
      jobs.push(await change(each));
      if (data.undo) offerUndo(jobs, data);
    }
  },
  async revert(url, { ids }) {
    for (const id of ids.split(",").reverse()) await change(withQuery(url, { id }));
    focusOn(document.querySelector("main"));
    byId("done").hidden = true;
  },
  qualify: async (url) => location.assign(`/qualifications/${(await change(withQuery(url, ticked("arm")))).number}`),
  compare: (url) => location.assign(withQuery(url, ticked("run"))),
  // What was there goes at once, so that an earlier answer never stands in for this one.
  async load(url, { into, meanwhile = "", failed = "" }) {
    byId(into).textContent = meanwhile;
    try {
      byId(into).replaceChildren(parse(await (await ask(url)).text()));
    } catch (error) {
      byId(into).textContent = failed;
      throw error;
    }
  },
};

// A busy button is not disabled, as that would take the focus from it.
async function whileBusy(element, work) {
  if (element.hasAttribute("aria-disabled")) return;
  say("refusal", "");
  element.setAttribute("aria-disabled", true);
  try {
    await work();
  } catch (error) {
    say("refusal", error.message);
  }
  element.removeAttribute("aria-disabled");
}

// Whether this is the second half of a double click or tap. By then another button may lie under the pointer.
function isSecondPress(event) {
  const before = lastPress;
  lastPress = event;
  const isSamePlace = event.detail
    ? Math.hypot(event.clientX - before.clientX, event.clientY - before.clientY) < FINGER_PX
    : event.target === before.target; // by keyboard
  return event.detail > 1 || (isSamePlace && event.timeStamp - before.timeStamp < DOUBLE_PRESS_MS);
}

document.addEventListener("click", (event) => {
  const pressed = event.target.closest("button, a[download]");
  if (!pressed) return;
  event.preventDefault();
  const data = { ...pressed.dataset };
  const action = Object.keys(ACTIONS).find((name) => name in data);
  if ((action !== "load" && isSecondPress(event)) || (data.confirm && !confirm(data.confirm))) return;
  whileBusy(pressed, async () => (action ? ACTIONS[action](data[action], data) : saveAsFile(await ask(pressed.href))));
});
document.addEventListener("change", () => (lastPress = { timeStamp: -Infinity }));

// A case's chunks are fetched when they are asked for: a run may have hundreds of thousands.
document.addEventListener(
  "toggle",
  ({ target }) => {
    const { load } = target.dataset;
    if (target.open && load) whileBusy(target, () => ACTIONS.load(load, target.dataset));
  },
  true,
);
document.addEventListener(
  "play",
  ({ target }) => document.querySelectorAll("audio").forEach((audio) => audio === target || audio.pause()),
  true,
);

const { events } = document.body.dataset;
const noteLoss = (status) =>
  say("connection", `Not live, so this may be out of date: ${WHY_NOT_LIVE[status] ?? "reconnecting"}`);
if (events) follow(events, update, noteLoss);
