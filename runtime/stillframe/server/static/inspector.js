// The page's loop. The address says what to show, a view loads that, and `redraw` makes the page match.

import { key, link } from "./inspector/api.js";
import { $, draw, make, onRedraw, redraw } from "./inspector/dom.js";
import { when } from "./inspector/format.js";
import { MemoryView } from "./inspector/memory.js";
import { Picker } from "./inspector/picker.js";
import { here, settle } from "./inspector/place.js";
import { SessionView } from "./inspector/session.js";
import { UsageView } from "./inspector/usage.js";

const POLL_MS = 2000;
const PATIENCE_MS = 3000; // an answer that takes longer makes what is shown count as old

const picker = new Picker();
let view = null; // one for each place, so that nothing of one session can follow to the next
let problem = "";
let loads = 0; // a load that another has overtaken changes nothing

const note = (text, id = "empty") => ({ load() {}, draw: () => make(`p#${id}.card.quiet`, text) });

function viewOf(place) {
  const { profile, session } = place;
  if (place.view === "memory") return [["memory", profile], () => new MemoryView(profile)];
  if (place.view === "usage") return [["usage", profile], () => new UsageView(profile)];
  if (session != null) return [["session", profile, session], () => new SessionView(profile, session, picker.owner)];
  return [["none", profile], () => note("This profile has no sessions yet. Take a turn, and it will show here.")];
}

function show(parts, create) {
  const name = JSON.stringify(parts);
  if (view?.name !== name) view = Object.assign(create(), { name });
  redraw();
}

// Shows the place at once, without waiting for the server. False if there is nothing there to load.
function enter(place) {
  if (picker.reaches(place.profile)) {
    if (place.view || place.session != null) show(...viewOf(place));
    else if (view?.name !== JSON.stringify(["none", place.profile]))
      show(["loading"], () => note("Loading…", "loading"));
    return true;
  }
  const whose = place.profile == null ? "the root profile" : `the profile “${place.profile}”`;
  const text = `This link is to ${whose}, and your key reaches only “${picker.profile}”. The sessions listed are your own.`;
  show(["refused", place.profile], () => note(text, "refusal"));
  return false;
}

async function visit(isLatest) {
  if (!picker.profiles) await picker.loadProfiles();
  if (!isLatest()) return;
  const [wanted, address] = [here(), location.hash];
  if (wanted.profile == null && wanted.session == null) wanted.profile = picker.profiles[0];
  picker.open(picker.reaches(wanted.profile) ? wanted.profile : picker.profiles[0]);
  const reached = enter(wanted);
  await picker.load();
  if (!reached || !isLatest() || address !== location.hash) return;
  if (!wanted.view) wanted.session ??= picker.first; // or the page would jump to whichever session is newest
  settle(wanted);
  show(...viewOf(wanted));
  await view.load();
}

async function load() {
  const mine = ++loads;
  const isLatest = () => mine === loads;
  if (!key.get()) return redraw();
  const watch = setTimeout(() => isLatest() && report("The server is not answering.", true), PATIENCE_MS);
  try {
    await visit(isLatest);
    if (isLatest()) link.heard = Date.now() / 1000;
    if (isLatest()) report("", false);
  } catch (error) {
    if (isLatest()) report(error.message, true);
  } finally {
    clearTimeout(watch);
  }
}

function report(text, old) {
  if (!key.get()) {
    view = link.heard = null;
    picker.reset();
  }
  link.old = old;
  problem = old && link.heard ? `${text} What you see is old, from ${when(link.heard)}. The page keeps trying.` : text;
  redraw();
}

onRedraw(() => {
  const known = Boolean(key.get());
  $("login").hidden = known;
  $("picker").hidden = !known || !picker.profiles;
  $("problem").hidden = !problem;
  draw("problem", problem);
  document.body.classList.toggle("old", link.old && known);
  picker.draw();
  draw("view", view && make("div", { key: view.name }, view.draw()));
  const opened = view?.drawRequest?.();
  draw("request", opened);
  if (!opened) $("request").close();
  else if (!$("request").open) $("request").showModal();
  view?.drawn?.();
});

$("login").onsubmit = (event) => {
  event.preventDefault();
  const valid = key.set($("key").value);
  $("login").reset();
  if (valid) load();
  else report("A key has only ASCII letters, digits and signs, and no spaces.", false);
};
$("forget").onclick = () => {
  key.forget();
  location.replace(location.pathname);
};
$("request").oncancel = (event) => {
  event.preventDefault();
  view.closeRequest();
};
$("request").onclick = (event) => {
  if (event.target === $("request")) view.closeRequest(); // the backdrop
};
link.reload = window.onhashchange = load;
document.onvisibilitychange = () => document.hidden || load();

for (;;) {
  if (!document.hidden || !loads) await load();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
