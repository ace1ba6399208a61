// The server renders and escapes all HTML. This puts it in place, and presses buttons.

const byId = (id) => document.getElementById(id);

function say(id, words) {
  byId(id).textContent = words;
  byId(id).hidden = !words;
}

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

// Replaces only what differs, so that a selection, the focus or a click in progress survives an update.
function patch(shown, wanted) {
  const [before, after] = [[...shown.childNodes], [...wanted.childNodes]];
  if (before.length !== after.length) return shown.replaceChildren(...after);
  before.forEach((node, place) => {
    if (node.isEqualNode(after[place])) return;
    if (node.cloneNode().isEqualNode(after[place].cloneNode())) patch(node, after[place]);
    else node.replaceWith(after[place]);
  });
}

let events = document.body.dataset.events;
let stream;

function update({ parts, rows, over }) {
  for (const [id, html] of Object.entries(parts)) patch(byId(id), parse(html));
  // Rows are only ever added, so audio that is playing goes on.
  for (const row of rows.map((html) => parse(html).firstElementChild)) if (!byId(row.id)) byId("cases").append(row);
  if (over) {
    events = "";
    stream.close();
  }
}

// A browser allows six connections to a host, so a hidden tab gives its own up.
function subscribe() {
  stream?.close();
  if (!events || document.hidden) return;
  stream = new EventSource(events);
  stream.onopen = () => say("connection", "");
  stream.onmessage = (message) => update(JSON.parse(message.data));
  stream.onerror = () => {
    const gaveUp = stream.readyState === EventSource.CLOSED;
    say("connection", gaveUp ? "Not live: open the address that campaign status shows" : "Not live: reconnecting");
  };
}

async function press({ post, load, into, with: field }) {
  const query = field ? `?${new URLSearchParams({ [field]: byId(field).value })}` : "";
  const response = await fetch((post ?? load) + query, { method: post ? "POST" : "GET" });
  const answer = await response.text();
  if (!response.ok) throw new Error([404, 409].includes(response.status) ? JSON.parse(answer).detail : answer);
  if (into) byId(into).replaceChildren(parse(answer));
}

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("button");
  if (!button || (button.dataset.confirm && !confirm(button.dataset.confirm))) return;
  say("refusal", "");
  button.disabled = true;
  await press(button.dataset).catch((error) => say("refusal", error.message));
  button.disabled = false;
});

// A case's chunks are fetched when they are asked for: a run may have hundreds of thousands.
document.addEventListener(
  "toggle",
  ({ target }) => target.open && press(target.dataset).catch((error) => say("refusal", error.message)),
  true,
);
document.addEventListener(
  "play",
  ({ target }) => document.querySelectorAll("audio").forEach((audio) => audio === target || audio.pause()),
  true,
);
document.addEventListener("visibilitychange", subscribe);
subscribe();
