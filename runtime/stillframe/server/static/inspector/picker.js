// The side bar: profiles, views, and the sessions of one profile, paged and searched.

import { ask, link } from "./api.js";
import { $, draw, make, redraw } from "./dom.js";
import { count, number, when } from "./format.js";
import { address, go, here } from "./place.js";
import { aside, button } from "./widgets.js";

const PAGE = 25;
const TYPING_MS = 200;
const SLOW_MS = 30_000; // between readings of the profiles, and between repeats of a search

export class Picker {
  constructor() {
    this.reset();
    $("profile").onchange = () => go({ profile: $("profile").value || null, view: here().view });
    $("search").oninput = () => {
      clearTimeout(this.typing);
      this.typing = setTimeout(() => this.turnTo([null]), TYPING_MS);
    };
    $("find").onsubmit = (event) => {
      event.preventDefault();
      this.openTyped($("search").value);
    };
  }

  reset() {
    this.profiles = this.page = null;
    this.profile = undefined;
  }

  get owner() {
    return this.profiles.includes(null);
  }

  get first() {
    return this.page?.sessions[0]?.id;
  }

  reaches(profile) {
    return this.owner || profile === this.profiles[0];
  }

  open(profile) {
    if (profile === this.profile) return;
    $("search").value = "";
    Object.assign(this, { profile, page: null, cursors: [null], text: "" });
  }

  async loadProfiles() {
    this.profiles = (await ask("profiles")).profiles;
    this.profilesAt = Date.now();
  }

  async load() {
    if (Date.now() - this.profilesAt > SLOW_MS) await this.loadProfiles();
    const wanted = () => ({ profile: this.profile, q: this.text || null, after: this.cursors.at(-1), limit: PAGE });
    const asked = JSON.stringify(wanted());
    const same = this.page?.asked === asked;
    if (same && this.text && Date.now() - this.page.at < SLOW_MS) return; // a search reads every title
    const page = await ask("sessions", wanted());
    if (asked !== JSON.stringify(wanted())) return;
    if (same && $("sessions").querySelector(":focus-visible"))
      page.sessions = inPlace(this.page.sessions, page.sessions);
    this.page = { ...page, asked, at: Date.now() };
    if (!same) $("sessions").scrollTop = 0;
  }

  async turnTo(cursors) {
    clearTimeout(this.typing);
    Object.assign(this, { cursors, text: $("search").value.trim() });
    await this.load().then(redraw, link.reload);
  }

  // Opens the session with that very ID, or else the first that was found.
  async openTyped(typed) {
    if (!typed) return;
    const { profile } = this;
    await this.turnTo([null]);
    const found = this.page?.sessions.map((each) => each.id) ?? [];
    const whole = found.length && !this.page.next && typed.trim();
    go({ profile, session: [typed, typed.trim()].find((id) => found.includes(id)) ?? (whole ? found[0] : typed) });
  }

  draw() {
    if (!this.profiles || this.profile === undefined) return;
    const { profile, page, cursors, text } = this;
    const place = here();
    const current = (is) => is && place.profile === profile && "page";
    const option = (name) => make("option", { key: name ?? "", value: name ?? "" }, name ?? "(root)");
    draw("profile", [...new Set([...this.profiles, profile])].map(option));
    if ($("profile").value !== (profile ?? "")) $("profile").value = profile ?? "";

    const tab = ([name, view]) =>
      make("a", { href: address({ profile, view }), "aria-current": current(view === place.view) }, name);
    draw("views", Object.entries({ Sessions: null, Memory: "memory", Usage: "usage" }).map(tab));

    const item = ({ id, title, turns, updated }) => {
      const attributes = {
        href: address({ profile, session: id }),
        "aria-current": current(id === place.session),
        title: id,
      };
      const details = `${count(turns, "turn")} · ${when(updated)}`;
      return make(
        "li",
        { key: id },
        make("a", attributes, make("b", id), title && make("span", title), make("small", details)),
      );
    };
    draw("sessions", page?.sessions.map(item));

    const skipped = (cursors.length - 1) * PAGE;
    const range = page?.sessions.length && `${number(skipped + 1)}–${number(skipped + page.sessions.length)}`;
    const paged = page && (page.next || skipped > 0);
    draw(
      "paging",
      paged && button("#newer.plain", "Newer", () => this.turnTo(cursors.slice(0, -1)), { off: !skipped }),
      paged && range && aside(text ? range : `${range} of ${number(page.total)}`),
      paged && button("#older.plain", "Older", () => this.turnTo([...cursors, page.next]), { off: !page.next }),
      page && text && !range && aside("No ID or title has that text."),
    );
  }
}

// While someone tabs through the list, its order holds and nothing leaves it.
function inPlace(shown, fresh) {
  const byId = new Map(fresh.map((each) => [each.id, each]));
  return shown.map((each) => byId.get(each.id) ?? each);
}
