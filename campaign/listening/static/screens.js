// What each screen shows. Text only ever enters the page as text.

function make(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}

const card = (...children) => make("section", { class: "card" }, ...children);
const quiet = (words) => make("p", { class: "quiet" }, words);
const row = (kind, ...children) => make("div", { class: `row ${kind}` }, ...children);
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const sentence = (words) => `${words[0].toUpperCase()}${words.slice(1)}.`;
const withCommands = (words) => words.split("`").map((part, at) => (at % 2 ? make("code", {}, part) : part));
const KEY_CAPS = { ArrowLeft: "←", ArrowRight: "→" };

function button(label, key, attributes) {
  const cap = key && make("kbd", { "aria-hidden": true }, KEY_CAPS[key] ?? key.toUpperCase());
  return make("button", { type: "button", ...(key && { "data-key": key }), ...attributes }, label, cap);
}

function player(label, key, index) {
  const bar = make("progress", { value: 0, "data-seek": index, "aria-label": `${label}: position` });
  return make("div", { class: "player-of" }, button(label, key, { "data-play": index, disabled: "" }), bar);
}

function answers(item, choices) {
  const buttons = choices.map(([answer, label, key]) =>
    button(label, key, { "data-answer": answer, "aria-pressed": item.answer === answer, disabled: "" }));
  return [row("answers", buttons), make("p", { id: "hint", class: "quiet hint", role: "status" })];
}

function heading(title, items, at) {
  const answered = items.filter((item) => item.answer).length;
  return [
    make("div", { class: "heading" }, make("h1", {}, `${title} ${at + 1} of ${items.length}`),
      make("span", { class: "quiet" }, `${answered} answered`)),
    make("progress", { value: answered, max: items.length, "aria-label": "Answered" }),
  ];
}

function stepper(items, at) {
  const step = (label, key, to) => button(label, key, { "data-go": to, ...(!items[to] && { disabled: "" }) });
  return row("loose apart", step("Previous", "ArrowLeft", at - 1), step("Next", "ArrowRight", at + 1));
}

function attendance(panel) {
  if (!panel) return null;
  const lines = panel.listeners.map(({ name, votes, excused }) =>
    make("li", {}, `${name}: ${votes} of ${panel.pairs}${excused ? ", excused" : ""}`));
  const needs = panel.needs > 1 ? `, and each pair has ${panel.needs} votes` : "";
  return card(make("h2", {}, "Listeners"), lines.length && make("ul", {}, lines),
    quiet(`The result is signed once every listener who was named or has begun has finished${needs}. ` +
      "Until then nobody sees how it stands."));
}

function welcome({ panel, flags, known, longest_name }) {
  const tasks = [
    panel && `Hear ${count(panel.pairs, "pair")} of clips, and say which of each you prefer. The sides change at random.`,
    flags && `Review ${count(flags, "flagged clip")}, and say whether each has a defect.`,
  ];
  const field = { id: "name", "aria-label": "Your name", placeholder: "Your name", maxlength: longest_name, required: "" };
  return [
    card(make("h1", {}, "Who is listening?"),
      make("ul", {}, tasks.map((task) => task && make("li", {}, task))),
      known.length && row("loose", known.map((name) => button(name, null, { "data-listener": name }))),
      make("form", { class: "row loose" }, make("input", field), make("button", { class: "primary" }, "Start")),
      quiet("Your name is published with your answers in the run's evidence; initials will do. " +
        "Each answer is saved at once, so you can stop and come back.")),
    attendance(panel),
  ];
}

function pairs({ items, panel }, at) {
  const isLast = items.every((item, index) => item.answer || index === at);
  return [
    card(heading("Pair", items, at), make("p", { class: "script", dir: "auto" }, items[at].text),
      row("", player("Play A", "a", 0), player("Play B", "b", 1)),
      answers(items[at], [["a", "A is better", "1"], ["tie", "No preference", "2"], ["b", "B is better", "3"]]),
      isLast && quiet("This is your last pair. Once you answer it, none of your answers can change."),
      stepper(items, at)),
    attendance(panel),
  ];
}

function difference(diff) {
  const words = diff.flatMap(({ op, expected, heard }) =>
    op === "equal" ? [expected] : [expected && make("del", {}, expected), heard && make("ins", {}, heard)]);
  return make("dd", { dir: "auto" }, words.filter(Boolean).flatMap((part) => [part, " "]));
}

function flags({ items }, at) {
  const item = items[at];
  const [cleared, confirmed] = ["cleared", "confirmed"].map((kind) => items.filter((each) => each.answer === kind).length);
  const reasons = item.reasons.map(({ kind, message }) =>
    make("div", {}, make("span", { class: "badge warn" }, kind.replaceAll("_", " ")), " ", message));
  const note = { id: "note", "aria-label": "Note", placeholder: "A note, published with your verdict (optional)" };
  return [
    card(heading("Flag", items, at), make("p", { class: "script", dir: "auto" }, item.text),
      make("dl", { class: "fields" }, make("dt", {}, "Case"), make("dd", {}, item.label),
        make("dt", {}, "Flagged for"), make("dd", {}, reasons),
        item.diff.length ? [make("dt", {}, "Transcript"), difference(item.diff)] : null),
      row("", player("Play", "p", 0)),
      row("", make("input", { ...note, maxlength: 500, value: item.note })),
      answers(item, [["cleared", "It is spoken correctly", "1"], ["confirmed", "I hear a defect", "2"]]),
      stepper(items, at)),
    card(make("h2", {}, `${cleared} cleared, ${count(confirmed, "defect")}, ${items.length - cleared - confirmed} to go`),
      quiet("Signing adds your verdicts to the run for good. One defect rejects the configuration."),
      row("loose", button("Sign my verdicts", null,
        { "data-sign": "", class: "primary", ...(cleared + confirmed === 0 && { disabled: "" }) }))),
  ];
}

function result({ arm, status, policy, tally, blockers, caveats, panel, is_done }) {
  if (panel) return [card(make("h1", {}, "Your answers are in"), quiet("You can close this page.")), attendance(panel)];
  const tone = { promotable: "good", rejected: "bad" }[status] ?? "warn";
  const facts = [
    ...(tally && !blockers.some((words) => words.startsWith(tally)) ? [["Blind test", tally]] : []),
    ...blockers.map((words) => [status === "rejected" ? "Because" : "Blocker", words]),
    ...caveats.map((words) => ["Note", words]),
  ];
  return [make("section", { class: `card verdict ${tone}` },
    make("p", { class: "eyebrow" }, make("strong", {}, arm), make("span", { class: "aside" }, `policy: ${policy}`)),
    make("h1", {}, status),
    make("dl", { class: "fields" }, facts.flatMap(([label, words]) =>
      [make("dt", {}, label), make("dd", {}, withCommands(sentence(words)))])),
    quiet(`${is_done ? "The assessment is signed. " : ""}You can close this page.`))];
}

export const draw = (state, at) => ({ welcome, pairs, flags, result })[state.screen](state, at).filter(Boolean);

export const whoIs = ({ listener, is_done }) =>
  listener && !is_done ? [listener, " · ", make("a", { href: "/" }, "change listener")] : [];
