// The conversation, with what the model no longer sees, and what it sees that nobody said, marked as such.

import { link } from "./api.js";
import { $, make, redraw } from "./dom.js";
import { count, size } from "./format.js";
import { aside, badge, button, fold } from "./widgets.js";

const PAGE = 30;
const ROLES = { user: "User", assistant: "Assistant", tool: "Tools" };
const KINDS = { correction: "correction", outcome: "injected: a late call's outcome", nudge: "injected: a nudge" };
const INJECTED = { drift: "drift note", output: "output schema", repeat: "warning of repeats" };

export class Conversation {
  messages = []; // without gaps, so the first one's number says how many come before it
  images = new Map();
  following = true; // the reader is at the end, and is kept there

  constructor(ask) {
    this.ask = ask;
  }

  // A message is loaded once, unless a rebuild or a rewind has changed what became of it.
  async load({ revision, messages, archived_messages: archived, rewound_messages: rewound }) {
    const [total, held] = [messages + archived + rewound, this.messages];
    const end = (held.at(-1)?.number ?? -1) + 1;
    const same = revision === this.revision;
    if (same && total <= end) return;
    const adds = same && total - end <= PAGE;
    const parameters = adds ? { offset: end, limit: PAGE } : { limit: Math.min(Math.max(held.length, PAGE), 200) };
    const page = await this.ask("messages", parameters);
    if (held !== this.messages) return; // another load has overtaken this one
    if (!same) this.images.clear();
    Object.assign(this, { revision, messages: adds ? [...held, ...page.messages] : page.messages });
  }

  async loadEarlier() {
    const past = this.messages[0].number;
    const offset = Math.max(past - PAGE, 0);
    const page = await this.ask("messages", { offset, limit: past - offset });
    if (this.messages[0]?.number !== past) return;
    const list = $("messages");
    const fromEnd = list && list.scrollHeight - list.scrollTop;
    this.messages = [...page.messages, ...this.messages];
    redraw();
    if (list) list.scrollTop = list.scrollHeight - fromEnd;
  }

  attachment(number, { media_type: type, size: bytes, name }, index) {
    const [key, label] = [`${number}/images/${index}`, `${name ?? type}, ${size(bytes)}`];
    if (name != null) return badge("quiet", label);
    if (this.images.has(key)) return make("img", { key, src: this.images.get(key), alt: label });
    const show = ({ media_type: type, data }) => {
      this.images.set(key, `data:${type};base64,${data}`);
      redraw();
    };
    return button(".small", `Show ${label}`, () => this.ask(`messages/${key}`).then(show, link.reload), { key });
  }

  message(entry, request) {
    const { number, role, standing, kind } = entry;
    const injected = ({ kind, source, text, dropped }) => {
      const name = [INJECTED[kind] ?? kind, source].filter(Boolean).join(": ");
      return fold(name, badge("accent", dropped ? "injected, since dropped" : "injected"), make("pre", text));
    };
    const result = (each) =>
      fold(each.name, each.is_error ? badge("bad", "error") : aside("result"), make("pre", each.text));
    return make(
      `article.message.${role}.${standing}`,
      { key: number },
      make(
        "div.line",
        make("b", ["outcome", "nudge"].includes(kind) ? "Stillframe" : ROLES[role]),
        KINDS[kind] && badge("accent", KINDS[kind]),
        standing !== "sent" && badge(standing === "rewound" ? "bad" : "warn", standing),
        entry.withheld.map((what) => badge("bad", `${what} left out after a refusal`)),
        entry.interrupted && badge("warn", "interrupted"),
        request,
      ),
      entry.injected.filter((item) => item.leads).map(injected),
      entry.text && make("p.said", entry.text),
      entry.attachments.length &&
        make(
          "div.line",
          entry.attachments.map((each, i) => this.attachment(number, each, i)),
        ),
      entry.tool_calls.map((call) => fold(call.name, aside("call"), make("pre", call.arguments))),
      entry.results.map(result),
      entry.injected.filter((item) => !item.leads).map(injected),
    );
  }

  // `linkFor` gives the link to the request that a message answered.
  draw(layers, linkFor) {
    const list = $("messages");
    if (list && this.shown) this.following = list.scrollHeight - list.scrollTop - list.clientHeight < 8;
    const items = this.messages.map((entry) => this.message(entry, linkFor(entry.number)));
    if (layers.summary) {
      const stands = `The model sees this in place of the ${count(layers.archived_messages, "message")} before it.`;
      const head = make("div.line", make("b", "Summary"), aside(stands));
      const summary = make("article#summary.message", head, make("p.said", layers.summary));
      items.splice(this.messages.findLastIndex((entry) => entry.standing === "summarised") + 1, 0, summary);
    }
    const earlier = this.messages[0]?.number;
    const more = () => this.loadEarlier().catch(link.reload);
    return make(
      "section#conversation.card",
      make("h2", "Conversation"),
      make("p.about", "All that was said, and what the model still sees of it."),
      make(
        "div#messages.scroller",
        earlier && button("#earlier.small", `Show earlier (${count(earlier, "message")})`, more),
        items.length ? items : make("p.quiet", "Nothing has been said yet."),
      ),
    );
  }

  drawn() {
    const list = $("messages");
    const last = this.messages.at(-1);
    if (list && this.following && last !== this.shown) list.scrollTop = list.scrollHeight;
    if (list) this.shown = last;
  }
}
