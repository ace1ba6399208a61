// What every address answers to a browser. It asks for the real page with the pass, and becomes that page.

import { fetchThisPage, saveAsFile } from "./access.js";

function say(words) {
  const parts = words.split("`").map((part, at) => {
    return at % 2 ? Object.assign(document.createElement("code"), { textContent: part }) : part;
  });
  document.getElementById("entering").replaceChildren(...parts);
}

// The page stays hidden until its script is there, as a button would do nothing before that.
function become(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const src = page.scripts[0].getAttribute("src"); // the parser runs no script
  const show = () => (document.body.hidden = false);
  page.body.hidden = true;
  document.title = page.title;
  document.body.replaceWith(page.body);
  const script = document.createElement("script");
  document.head.append(Object.assign(script, { type: "module", src, onload: show, onerror: show }));
}

const response = await fetchThisPage().catch(() => null);
if (!response) say("The server does not answer. Load this page again once it is back.");
else if (response.headers.has("content-disposition")) await saveAsFile(response).then(() => say("It is downloaded."));
else if (response.headers.get("content-type")?.startsWith("text/html")) become(await response.text());
else say(await response.text());
