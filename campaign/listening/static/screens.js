// What each screen shows. Text only ever enters the page as text.

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}

const card = (...children) => element("section", { class: "card" }, ...children);
const quiet = (words) => element("p", { class: "quiet" }, words);
const row = (kind, ...children) => element("div", { class: `row ${kind}` }, ...children);
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const sentence = (words) => `${words[0].toUpperCase()}${words.slice(1)}.`;
const withCommands = (words) => words.split("`").map((part, at) => (at % 2 ? element("code", {}, part) : part));
const title = (words) => element("h1", { tabindex: -1 }, words);
const list = (lines) =>
  element(
    "ul",
    {},
    lines.map((line) => line && element("li", {}, line)),
  );
const joinNames = (names) => new Intl.ListFormat("en").format(names);
const MADE_UP = "its text may have words exchanged, to get past a cache, and need not make sense";
const KEY_CAPS = { ArrowLeft: "←", ArrowRight: "→" };

function button(label, key, attributes) {
  const cap = key && element("kbd", { "aria-hidden": true }, KEY_CAPS[key] ?? key.toUpperCase());
  return element("button", { type: "button", ...(key && { "data-key": key }), ...attributes }, label, cap);
}

// A button for what cannot be undone. It stays disabled for a moment after its screen appears,
// so that a double tap cannot reach it.
const delayedButton = (label, attributes) =>
  button(label, null, { class: "primary", "data-final": "", disabled: "", ...attributes });
const viewButton = (label, view) => button(label, null, { "data-view": view });

function player(label, key, index) {
  const bar = element("progress", { value: 0, "data-seek": index, "aria-label": `${label}: position` });
  return element("div", { class: "player-of" }, button(label, key, { "data-play": index, disabled: "" }), bar);
}

function answerButtons(item, choices) {
  return row(
    "answers",
    choices.map(([answer, label, key]) =>
      button(label, key, {
        id: `answer-${answer}`,
        "data-answer": answer,
        "aria-pressed": item.answer === answer,
        disabled: "",
      }),
    ),
  );
}

const hint = () =>
  element(
    "p",
    { class: "quiet hint" },
    element("span", { id: "hint", role: "status" }),
    " ",
    button("Try again", null, { "data-reload": "", hidden: "" }),
  );

function heading(noun, items, at) {
  const answered = items.filter((item) => item.answer).length;
  return [
    element(
      "div",
      { class: "heading" },
      title(`${noun} ${at + 1} of ${items.length}`),
      element("span", { class: "quiet" }, `${answered} answered`),
    ),
    element("progress", { value: answered, max: items.length, "aria-label": "Answered" }),
  ];
}

// The buttons that step through the items. `onward`, if given, leads out of them.
function previousAndNext(items, at, onward) {
  const step = (label, key, to) => button(label, key, { "data-go": to, ...(!items[to] && { disabled: "" }) });
  return row("loose apart steps", step("Previous", "ArrowLeft", at - 1), step("Next", "ArrowRight", at + 1), onward);
}

function attendanceCard(attendance) {
  if (!attendance) return null;
  const lines = attendance.listeners.map(
    ({ name, votes, handed_in, excused }) =>
      `${name}: ${votes} of ${attendance.pairs}${handed_in ? ", handed in" : ""}${excused ? ", excused" : ""}`,
  );
  const needs = attendance.needs > 1 ? `, and each pair has ${attendance.needs} votes` : "";
  return card(
    element("h2", {}, "Listeners"),
    lines.length && list(lines),
    quiet(
      `The result is signed once every listener who was named or has begun has handed in${needs}. ` +
        "Until then nobody sees how it stands.",
    ),
  );
}

function welcome({ attendance, flags, known, longest_name }) {
  const tasks = [
    attendance &&
      `Hear ${count(attendance.pairs, "pair")} of clips, and say which of each you prefer. The sides change at random.`,
    flags && `Review ${count(flags, "flagged clip")}, and say whether each has a defect.`,
    "Report a defect in any clip that you hear.",
  ];
  const field = {
    id: "name",
    "aria-label": "Your name",
    placeholder: "Your name",
    maxlength: longest_name,
    required: "",
  };
  return [
    card(
      title("Who is listening?"),
      list(tasks),
      known.length &&
        row(
          "loose",
          known.map((name) => button(name, null, { "data-listener": name })),
        ),
      element(
        "form",
        { class: "row loose" },
        element("input", field),
        element("button", { class: "primary" }, "Start"),
      ),
      quiet(
        "The run's owner sees your name and notes; a public copy has neither. " +
          "Each answer is saved at once, so you can stop and come back.",
      ),
    ),
    attendanceCard(attendance),
  ];
}

// Asks about a name that may be mistyped.
function query({ listener, meant }) {
  return [
    card(
      title(`${listener} is not on the list`),
      quiet("If you have been named or have answered before, choose that name, so that you count once."),
      row(
        "loose",
        meant.map((name) => button(`I am ${name}`, null, { "data-listener": name, class: "primary" })),
      ),
      row(
        "loose",
        delayedButton(`Join as ${listener}`, { "data-post": "/join", class: "" }),
        button("Type it again", null, { "data-listener": "" }),
      ),
    ),
  ];
}

function pairs({ pairs: items, attendance, is_informal }, at) {
  const item = items[at];
  const defect = (side) =>
    button(`Defect in ${side.toUpperCase()}`, null, {
      id: `defect-${side}`,
      "data-defect": side,
      "aria-pressed": item.defects.includes(side),
      disabled: "",
    });
  const onward =
    items.every((each) => each.answer) && button("Continue", null, { "data-view": "handIn", class: "primary" });
  return [
    card(
      heading("Pair", items, at),
      element("p", { class: "script", dir: "auto" }, item.text),
      row("", player("Play A", "a", 0), player("Play B", "b", 1)),
      answerButtons(item, [
        ["a", "A is better", "1"],
        ["tie", "No preference", "2"],
        ["b", "B is better", "3"],
      ]),
      !is_informal && row("defects", defect("a"), defect("b")),
      hint(),
      previousAndNext(items, at, onward),
    ),
    is_informal && quiet("Two runs speak each text, and the sides change at random. Nothing is signed or stored."),
    attendanceCard(attendance),
  ];
}

function handIn({ pairs: items, attendance }) {
  const tied = items.filter((item) => item.answer === "tie").length;
  const defects = items.flatMap((item, at) =>
    item.defects.map((side) => `A defect in ${side.toUpperCase()} of pair ${at + 1}`),
  );
  return [
    card(
      title("Hand in your votes?"),
      list([`A preference in ${count(items.length - tied, "pair")}, and none in ${tied}`, ...defects]),
      quiet("Once they are handed in, none of them can change."),
      row(
        "loose apart",
        viewButton("Go back", "pairs"),
        delayedButton("Hand in my votes", { "data-post": "/hand-in" }),
      ),
    ),
    attendanceCard(attendance),
  ];
}

function unblindWarning({ would_unblind }) {
  const names = joinNames(would_unblind);
  return [
    card(
      title("These clips are not blind"),
      element("p", {}, `The blind test is unfinished here for ${names}. The next clips give the arm's voice away.`),
      quiet(
        `Finish the pairs first, or go on: the assessment will then count ${count(would_unblind.length, "listener")} as not blind.`,
      ),
      row(
        "loose apart",
        button("Change listener", null, { "data-listener": "", class: "primary" }),
        delayedButton("Go on anyway", { "data-unblind": "", class: "" }),
      ),
    ),
  ];
}

function transcriptDiff(diff) {
  const words = diff.flatMap(({ op, expected, heard }) =>
    op === "equal" ? [expected] : [expected && element("del", {}, expected), heard && element("ins", {}, heard)],
  );
  return element(
    "dd",
    { dir: "auto" },
    words.filter(Boolean).flatMap((part) => [part, " "]),
  );
}

export const momentsOf = (item) => item.reasons.map(({ moment }) => moment).filter(Boolean);
const inWords = (kind) => kind.replaceAll("_", " ");
const inSeconds = (moment) => `${[...new Set(moment.map((time) => time.toFixed(1)))].join("–")} s`;

function reasonLine({ kind, message, moment }, index) {
  const play = { "data-moment": index, class: "plain", disabled: "" };
  return element(
    "div",
    {},
    element("span", { class: "badge warn" }, inWords(kind)),
    ` ${message} `,
    moment && button(`Play ${inSeconds(moment)}`, null, play),
  );
}

// The clip's waveform and spectrogram, with its flagged moments marked. It is painted once the audio has loaded.
function picture(item) {
  const marks = momentsOf(item).map(([start, end]) => {
    const mark = element("div", { class: "mark" });
    mark.style.left = `${(100 * start) / item.audio_s}%`;
    mark.style.width = `${(100 * (end - start)) / item.audio_s}%`;
    return mark;
  });
  const label = "The clip's waveform and spectrogram";
  const canvas = element("canvas", { width: 720, height: 160, "data-seek": 0, role: "img", "aria-label": label });
  return [
    element("div", { class: "picture" }, canvas, marks, element("div", { class: "playhead", hidden: "" })),
    element("div", { class: "axis quiet" }, element("span", {}, "0"), element("span", {}, inSeconds([item.audio_s]))),
  ];
}

// P plays what must be heard to answer: the marked moments, unless a reason is about the whole clip.
function playButtons({ reasons }) {
  const wholeClip = (label, key) => button(label, key, { "data-play": 0, disabled: "" });
  if (!reasons.length || !reasons.every(({ moment }) => moment)) return row("player-of", wholeClip("Play", "p"));
  const marked = button("Play what is marked", "p", { "data-moment": "each", disabled: "" });
  return row("player-of two", marked, wholeClip("Play all", "w"));
}

// Says of a sample that its fault is the whole run's.
const runFlagLine = (item, { kind, clips, samples }) =>
  element(
    "p",
    { class: "run-flag" },
    element("strong", {}, `${count(clips, "clip")} have this: ${inWords(kind)}.`),
    ` Hear ${samples.length} to settle them all. This is number ${samples.indexOf(item.case_id) + 1}.`,
  );

function clipDetails(item) {
  const reasons = item.reasons.map(reasonLine);
  const note = { id: "note", "aria-label": "Note", placeholder: "A note (optional)", maxlength: 500 };
  const noDefect = reasons.length ? ["cleared", "I hear no defect", "1"] : ["none", "Nothing to report", "1"];
  return [
    ...item.stands_for.map((flag) => runFlagLine(item, flag)),
    element("p", { class: "script", dir: "auto" }, item.text),
    element(
      "dl",
      { class: "fields" },
      element("dt", {}, "Case"),
      element("dd", {}, item.label, item.is_made_up && element("small", {}, ` (${MADE_UP})`)),
      reasons.length ? [element("dt", {}, "Flagged for"), element("dd", {}, reasons)] : null,
      item.diff.length ? [element("dt", {}, "Transcript"), transcriptDiff(item.diff)] : null,
    ),
    ...picture(item),
    playButtons(item),
    row("", element("input", { ...note, dir: "auto", autocomplete: "off", value: item.note })),
    answerButtons(item, [noDefect, ["confirmed", "I hear a defect", "2"]]),
    hint(),
  ];
}

const unsignedOf = (state) => state.clips.filter((item) => item.is_unsigned);
const summaryButton = (isNext) =>
  button("Review and sign", null, { "data-view": "summary", class: isNext ? "primary" : "" });

function flags(state, at) {
  const items = itemsOf(state, "flags");
  const isComplete = items.every((item) => item.answer);
  return [
    card(
      heading("Flag", items, at),
      clipDetails(items[at]),
      previousAndNext(items, at, isComplete && summaryButton(true)),
    ),
    row("loose", viewButton("Hear any clip", "clips"), !isComplete && unsignedOf(state).length && summaryButton(false)),
  ];
}

function clips(state, at) {
  const items = state.clips;
  const options = items.map(({ label, text }, index) =>
    element("option", { value: index, ...(index === at && { selected: "" }) }, `${label}: ${text.slice(0, 60)}`),
  );
  return [
    card(
      element(
        "div",
        { class: "heading" },
        title(`Clip ${at + 1} of ${items.length}`),
        element("select", { id: "pick", "aria-label": "Go to a clip" }, options),
      ),
      clipDetails(items[at]),
      previousAndNext(items, at, unsignedOf(state).length ? summaryButton(true) : viewButton("Done", "home")),
    ),
    itemsOf(state, "flags").length && row("loose", viewButton("Back to the flags", "flags")),
  ];
}

function summary(state) {
  const unsigned = unsignedOf(state);
  const defects = unsigned.filter((item) => item.answer === "confirmed");
  const asked = itemsOf(state, "flags");
  const left = asked.filter((item) => !item.answer).length;
  const line = (item) =>
    element(
      "li",
      {},
      element(
        "span",
        { class: `badge ${defects.includes(item) ? "bad" : "good"}` },
        defects.includes(item) ? "defect" : "cleared",
      ),
      " ",
      button(item.label, null, { "data-open": state.clips.indexOf(item), class: "plain" }),
      item.note && element("small", { dir: "auto" }, item.note),
    );
  const effect = defects.length
    ? "A signed defect rejects the configuration."
    : "You can still report a defect afterwards.";
  return [
    card(
      title("Sign your verdicts?"),
      element(
        "p",
        {},
        `${unsigned.length - defects.length} cleared, ${count(defects.length, "defect")}` +
          `${left ? `, ${count(left, "flag")} not answered` : ""}.`,
      ),
      element(
        "ul",
        { class: "verdicts" },
        [...defects, ...unsigned.filter((item) => !defects.includes(item))].map(line),
      ),
      quiet(`Signing adds them to the run for good. ${effect}`),
      row(
        "loose apart",
        viewButton("Go back", asked.length ? "flags" : "clips"),
        delayedButton("Sign my verdicts", { "data-post": "/sign" }),
      ),
    ),
    row("loose", viewButton("Hear any clip", "clips")),
  ];
}

function nextSteps({ waiting_for, advice, is_ending, may_finish }) {
  if (is_ending)
    return [
      quiet(
        withCommands("You can close this page. To report a defect later, run `campaign listen` with `--all-clips`."),
      ),
    ];
  return [
    waiting_for.length && quiet(`Still waiting for ${joinNames(waiting_for)}.`),
    ...advice.map((words) => quiet(withCommands(sentence(words)))),
    row(
      "loose apart",
      viewButton("Hear any clip", "clips"),
      may_finish && delayedButton("Finish", { "data-post": "/finish", class: "" }),
    ),
  ];
}

function result(state) {
  const { arm, status, policy, tally, blockers, not_judged, caveats, attendance } = state;
  if (attendance)
    return [
      card(title("Your answers are in"), quiet("You can close this page."), nextSteps(state)),
      attendanceCard(attendance),
    ];
  const tone = { promotable: "good", rejected: "bad" }[status] ?? "warn";
  const facts = [
    ...(tally && !blockers.some((words) => words.startsWith(tally)) ? [["Blind test", tally]] : []),
    ...blockers.map((words) => [status === "rejected" ? "Because" : "Blocker", words]),
    ...caveats.map((words) => ["Note", words]),
    ...not_judged.map((words) => ["Not judged", words]),
  ];
  return [
    element(
      "section",
      { class: `card verdict ${tone}` },
      element(
        "p",
        { class: "eyebrow" },
        element("strong", {}, arm),
        element("span", { class: "aside" }, `policy: ${policy}`),
      ),
      title(status),
      element(
        "dl",
        { class: "fields" },
        facts.flatMap(([label, words], at) => [
          element("dt", {}, label !== facts[at - 1]?.[0] && label),
          element("dd", {}, withCommands(sentence(words))),
        ]),
      ),
      nextSteps(state),
    ),
  ];
}

// The end of a comparison that is no promotion test.
function preference({ facts }) {
  const rows = facts.flatMap(([label, words]) => [element("dt", {}, label), element("dd", {}, words)]);
  return [card(title("What you preferred"), element("dl", { class: "fields" }, rows), quiet("You can close this page."))];
}

const VIEWS = { welcome, query, pairs, handIn, unblindWarning, flags, clips, summary, result, preference };

export const draw = (state, view, at) => VIEWS[view](state, at).filter(Boolean);

// The samples of each fault of the whole run come together, before the clips that stand alone.
function samplesFirst(items) {
  const order = items.flatMap((item) => item.stands_for.flatMap(({ samples }) => samples));
  const place = ({ case_id }) => (order.includes(case_id) ? order.indexOf(case_id) : order.length);
  return items.sort((one, other) => place(one) - place(other));
}

// What a view steps through, if it plays anything.
export function itemsOf(state, view) {
  if (view === "pairs" || view === "clips") return state[view] ?? [];
  if (view === "flags") return samplesFirst((state.clips ?? []).filter((item) => item.is_asked));
}

export const listenerLabel = ({ listener, is_ending }) =>
  listener && !is_ending
    ? [listener, " · ", button("change listener", null, { "data-listener": "", class: "plain" })]
    : [];
