// The versions of a profile's USER.md and MEMORY.md, and the way back to each.

import { ask } from "./api.js";
import { make } from "./dom.js";
import { when } from "./format.js";
import { address } from "./place.js";
import { Action, aside, badge, button, diff, fold, notice } from "./widgets.js";

const FILES = {
  user: ["USER.md", "What the agent knows of the user."],
  memory: ["MEMORY.md", "The agent's own notes."],
};
const AUTHORS = { owner: "Written directly", agent: "By the agent", review: "By a review", file: "Edited on disk" };

export class MemoryView {
  action = new Action();
  files = {}; // each one's versions, or why they cannot be read

  constructor(profile) {
    this.profile = profile;
  }

  async load() {
    for (const target of Object.keys(FILES)) {
      this.files[target] = await ask(`memory/${target}/history`, { profile: this.profile }).catch((error) => {
        if (["source_error", "forbidden"].includes(error.code)) return error;
        throw error;
      });
    }
  }

  revert(target, { version, at }) {
    const [name] = FILES[target];
    this.action.run("The revert", `Reverting ${name}`, async () => {
      await ask(`memory/${target}/revert`, { profile: this.profile }, { version });
      return [["good", `${name} is as it was at ${when(at)}. Open sessions keep their snapshots until a rebuild.`]];
    });
  }

  version(target, each, now) {
    const session =
      each.session_id &&
      make("a.excerpt", { href: address({ profile: this.profile, session: each.session_id }) }, each.session_id);
    const revert = button(".small.end", "Revert to this", () => this.revert(target, each), { off: this.action.off });
    return make(
      "article.version",
      { key: `${each.at}:${each.version}` },
      make(
        "div.line",
        make("b", AUTHORS[each.by] ?? each.by),
        session,
        aside(when(each.at)),
        each.version === now.version ? badge("good.end", each === now ? "current" : "as now") : revert,
      ),
      each.diff && diff(each.diff),
    );
  }

  file([target, [name, about]]) {
    const { versions, message } = this.files[target] ?? {};
    const now = versions?.at(-1);
    return make(
      `section#${target}-file.card`,
      make("h2", name),
      make("p.about", about),
      message && notice("bad", message),
      versions && !now && make("p.quiet", "Nothing has been saved yet."),
      now && [
        fold("As it is now", aside(now.version.slice(0, 8)), make("pre", now.text || "(empty)"), true),
        make("h3", "History, the latest first"),
        versions.toReversed().map((each) => this.version(target, each, now)),
      ],
    );
  }

  draw() {
    return [
      make("header", make("h1", "Memory")),
      this.action.draw(),
      make(
        "div.pair",
        Object.entries(FILES).map((each) => this.file(each)),
      ),
    ];
  }
}
