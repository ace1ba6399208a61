// What every address answers to a browser. It asks for the real page with the pass, and becomes that page.

import { fetchThisPage, saveAsFile } from "./access.js";

function say(words) {
  const parts = words.split("`").map((part, at) => {
    return at % 2 ? Object.assign(document.createElement("code"), { textContent: part }) : part;
  });
  document.getElementById("entering").replaceChildren(...parts);
}

async function become(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const scripts = [...page.scripts].map((script) => script.getAttribute("src")); // the parser runs none of them
  document.title = page.title;
  document.body.replaceWith(page.body);
  for (const script of scripts) await import(script);
}

const response = await fetchThisPage().catch(() => null);
if (!response) say("The server does not answer. Load this page again once it is back.");
else if (response.headers.has("content-disposition")) await saveAsFile(response).then(() => say("It is downloaded."));
else if (response.headers.get("content-type")?.startsWith("text/html")) await become(await response.text());
else say(await response.text());
