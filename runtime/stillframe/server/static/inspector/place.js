// The address holds the profile, the view, the session and the open request, so that any of them can be linked to.

import { query } from "./api.js";

export function here() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(["profile", "view", "session", "request"].map((name) => [name, given.get(name) || null]));
}

export const address = (place) => `#${query(place)}`;
export const go = (place) => (location.hash = address(place));

// Corrects the address, without a step for the Back button.
export function settle(place) {
  if (address(place) !== (location.hash || "#")) history.replaceState(null, "", address(place));
}
