// Asking `campaign listen`. A request that fails on the way is repeated, which the server takes as one.

import { fetchWithPass } from "./access.js";

const RETRY_AFTER_MS = [300, 1000, 2500];

// Every request says who asks, and which run and test the page was drawn for.
export const caller = { listener: sessionStorage.getItem("listener"), edition: "" };

export class Refusal extends Error {}
export class StalePage extends Refusal {}

// An address below the page's own, which may be below a run's on the daemon's page.
export function urlOf(path, values = {}) {
  const { listener, edition } = caller;
  return `.${path}?${new URLSearchParams({ ...(listener !== null && { listener }), edition, ...values })}`;
}

async function refusalIn(response) {
  if (response.status === 401)
    return new Refusal(await response.text());
  const isJson = response.headers.get("content-type") === "application/json";
  const { detail, is_stale } = isJson ? await response.json() : { detail: await response.text() };
  const words = typeof detail === "string" ? `${detail[0].toUpperCase()}${detail.slice(1)}` : "That was not accepted.";
  return is_stale ? new StalePage(words) : new Refusal(words);
}

// `read` takes in the body, so that one which is cut short is asked for again too.
export async function request(method, path, values, { read = (response) => response.json(), ...options } = {}) {
  const url = urlOf(path, values);
  for (const wait of [...RETRY_AFTER_MS, null]) {
    try {
      const response = await fetchWithPass(url, { method, ...options });
      if (response.ok) return response.status === 204 ? null : await read(response);
      if (response.status < 500) throw await refusalIn(response);
    } catch (error) {
      if (error instanceof Refusal) throw error;
    }
    if (wait) await new Promise((resolve) => setTimeout(resolve, wait));
  }
  throw new Error("The server does not answer. Try again, or start it again if it has stopped.");
}
