// A session's requests, the latest first, with the rebuilds between them.

import { link } from "./api.js";
import { make, redraw } from "./dom.js";
import { changes, number, sharedPrefix, when } from "./format.js";
import { aside, bar, button, outcome } from "./widgets.js";

const PAGE = 50;

export class Timeline {
  past = null; // the number of the page's last request; null follows the latest
  replies = new Map(); // from a message's number to that of the request that it answered

  constructor(ask, addressOf) {
    Object.assign(this, { ask, addressOf });
  }

  async load({ revision, requests }) {
    const state = (this.wanted = `${revision}:${requests}:${this.past}`);
    if (state === this.loaded) return;
    const offset = this.past && Math.max(this.past - PAGE, 0);
    const page = await this.ask("requests", { offset, limit: this.past ? this.past - offset : PAGE });
    if (state !== this.wanted) return;
    Object.assign(this, { page, loaded: state });
    for (const each of page.requests) if (each.reply != null) this.replies.set(each.reply, each.number);
  }

  linkFor(message) {
    const request = this.replies.get(message);
    return request && make("a.quiet.end", { href: this.addressOf(request) }, `request ${request}`);
  }

  request({ number: n, receipt }, scale) {
    const { input_tokens: input, cache_read_tokens: read } = receipt.usage;
    const tokens =
      input != null && (read == null ? `${number(input)} tokens` : `${number(read)} of ${number(input)} cached`);
    const notes = [
      receipt.error,
      receipt.fallback && `went to the fallback ${receipt.model}`,
      receipt.miss_detail,
      receipt.stale && `stale: ${receipt.stale.join(", ")}`,
      receipt.miss_cause === "first_request" && sharedPrefix(receipt),
    ].filter(Boolean);
    return make(
      "a.row",
      { key: n, href: this.addressOf(n) },
      make("div.line", make("b", `${n}`), receipt.purpose, outcome(receipt), make("span.quiet.end", when(receipt.at))),
      tokens && make("div.measure", make("div", bar(receipt.usage, scale)), aside(tokens)),
      notes.length && make("p.quiet", notes.join("; ")),
    );
  }

  draw(layers) {
    const { requests, generations, total } = this.page;
    const scale = Math.max(...requests.map((each) => each.receipt.usage.input_tokens ?? 0));
    const rebuild = (each) =>
      make(
        "p.row.tinted.accent",
        { key: `g${each.generation}` },
        `Rebuilt as generation ${each.generation} (${each.trigger}); ${changes(each)}`,
      );
    const generation = (each) => (each.receipt ?? each).generation;
    const rows = [...generations, ...requests]
      .sort((a, b) => generation(a) - generation(b))
      .map((each) => (each.receipt ? this.request(each, scale) : rebuild(each)));
    const [first, last] = [requests[0]?.number, requests.at(-1)?.number];
    const turnTo = (past) => () => {
      this.past = past < total ? past : null;
      this.load(layers).then(redraw, link.reload);
    };
    return make(
      "section#timeline.card",
      make("h2", "Requests"),
      make("p.about", "Open one to read what the model was sent."),
      make(
        "div.scroller",
        { key: this.past },
        rows.reverse(),
        !total && make("p.quiet", "The model has not been asked yet."),
      ),
      total > requests.length &&
        make(
          "div.paging",
          button(".plain", "Newer", turnTo(last + PAGE), { off: last === total }),
          aside(`${number(first)}–${number(last)} of ${number(total)}`),
          button(".plain", "Older", turnTo(first - 1), { off: first === 1 }),
        ),
    );
  }
}
