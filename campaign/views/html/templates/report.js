// The report's players. Without this script, each clip has the browser's own.
"use strict";
const LEAD_IN_S = 0.7;

function playFrom(audio, seconds) {
  const seek = () => { audio.currentTime = seconds; };
  if (audio.readyState) seek();
  else audio.addEventListener("loadedmetadata", seek, { once: true }); // Safari ignores a seek before that
  play(audio);
}

function play(audio) {
  for (const other of document.querySelectorAll("audio")) if (other !== audio) other.pause();
  audio.play().catch(() => {}); // a pause rejects it too; a fault also fires "error"
}

for (const audio of document.querySelectorAll("audio")) {
  const clip = audio.closest(".clip"), button = clip.querySelector(".play"), slider = clip.querySelector("input");
  const follow = () => {
    const seconds = audio.ended ? 0 : audio.currentTime;
    slider.value = seconds;
    clip.style.setProperty("--played", `${(100 * seconds) / slider.max}%`);
    button.setAttribute("aria-pressed", !audio.paused);
    if (!audio.paused) requestAnimationFrame(follow);
  };
  for (const event of ["play", "pause"]) audio.addEventListener(event, follow);
  audio.addEventListener("error", () => clip.classList.add("broken"));
  button.addEventListener("click", () => (audio.paused ? play(audio) : audio.pause()));
  slider.addEventListener("input", () => playFrom(audio, Number(slider.value)));
  for (const moment of clip.querySelectorAll("[data-start]")) {
    moment.addEventListener("click", () => playFrom(audio, Math.max(0, moment.dataset.start - LEAD_IN_S)));
  }
}
document.documentElement.classList.add("scripted");

// A link to a run opens it, and paper gets every flagged clip.
for (const link of document.querySelectorAll('a[href^="#run-"]')) {
  link.addEventListener("click", () => { document.querySelector(link.hash).open = true; });
}
addEventListener("beforeprint", () => document.querySelector(".listen details")?.setAttribute("open", ""));
