// The three layers: disk, model context and provider cache.

import { link } from "./api.js";
import { make } from "./dom.js";
import { count, number, percent, sharedPrefix, sum, when } from "./format.js";
import { aside, badge, bar, diff, facts, fold, notice, outcome } from "./widgets.js";

const headline = (tone, text) => make(`p.headline.${tone}`, text, link.old && badge("bad", "old"));

function disk({ sources, drift, notices }) {
  const stale = new Set(drift.map((each) => each.source));
  const unreadable = sources.filter((source) => source.unreadable);
  const same = sources.filter((source) => !source.unreadable && !stale.has(source.name));
  const told = (each) => (each.told ? badge("accent", "stale, model told") : badge("warn", "stale"));
  const states = [
    stale.size && count(stale.size, "stale source"),
    unreadable.length && `${unreadable.length} unreadable`,
  ];
  const broken = ({ name, frozen_version: frozen }) => {
    const reasons = notices.filter((each) => each.source === name).map((each) => each.message);
    const effect = frozen ? "The model keeps the snapshot's text." : "The model has none of it.";
    return fold(name, badge("bad", "unreadable"), make("pre", [...reasons, effect].join("\n")), true);
  };
  const source = ({ name, version, text }) => fold(name, aside(version?.slice(0, 8)), make("pre", text));
  return [
    headline(unreadable.length ? "bad" : stale.size ? "warn" : "good", states.filter(Boolean).join(", ") || "In step"),
    unreadable.map(broken),
    drift.map((each) => fold(each.source, told(each), diff(each.diff), true)),
    same.length && fold("Unchanged", aside(count(same.length, "source")), make("div#same.inset", same.map(source))),
    notices
      .filter((each) => !unreadable.some(({ name }) => name === each.source))
      .map((each) => notice("warn", `${each.source}: ${each.message}`)),
  ];
}

function context(layers) {
  const { generation, at, trigger } = layers.generations.at(-1);
  const tier = ({ name, text, estimated_tokens: tokens }) =>
    text && fold(name, aside(`about ${count(tokens, "token")}`), make("pre", text));
  const messages = (figure) => figure && count(figure, "message");
  return [
    headline("accent", `Generation ${generation}`),
    make("p.quiet", `Snapshot ${layers.snapshot.slice(0, 8)} · ${trigger} · ${when(at)}`),
    fold("tools", aside(number(layers.tools.length)), make("pre", layers.tools.join("\n"))),
    layers.tiers.map(tier),
    facts({
      Sent: count(layers.messages, "message"),
      Summarised: messages(layers.archived_messages),
      Rewound: messages(layers.rewound_messages),
    }),
  ];
}

function warmth({ cache_expires: expires, now }, last) {
  if (expires == null) return ["warn", "Cold", "This snapshot has not been sent in this session."];
  if (last?.cache === "not_reported") return ["quiet", "Not reported", "The provider does not say what it has cached."];
  if (last?.miss_cause === "below_minimum") return ["warn", "Too short to cache", last.miss_detail];
  if (expires <= now) return ["warn", "Cold", `Expected to have expired at ${when(expires)}.`];
  return ["good", "Warm", `Expected to last until ${when(expires)}.`];
}

function cache(layers) {
  const last = layers.receipts.findLast((receipt) => receipt.purpose === "turn" && !receipt.error);
  const [tone, state, why] = warmth(layers, last);
  const head = [headline(tone, state), make("p.quiet", why)];
  if (!last) return head;
  const reported = layers.receipts.filter((receipt) => receipt.cache !== "not_reported");
  const total = (field) => sum(reported, (receipt) => receipt.usage[field]);
  const hits = reported.filter((receipt) => receipt.cache === "hit").length;
  const recent = layers.requests > layers.receipts.length ? "Recent hits" : "Hits";
  return [
    head,
    bar(last.usage),
    facts({
      "Latest turn": outcome(last),
      "Prompt tokens": number(last.usage.input_tokens),
      "Read from cache": number(last.usage.cache_read_tokens),
      "Written to cache": last.usage.cache_write_tokens && number(last.usage.cache_write_tokens),
      [recent]: reported.length && `${hits} of ${reported.length}`,
      "Share of tokens": reported.length && `${percent(total("cache_read_tokens"), total("input_tokens"))} cached`,
    }),
    sharedPrefix(last) && notice("accent", sharedPrefix(last)),
    last.simulated && make("p.quiet", "These figures are simulated."),
  ];
}

export function drawLayers(layers) {
  const card = (id, name, about, body) => make(`section#${id}.card`, make("h2", name), make("p.about", about), body);
  return make(
    "div.layers",
    card("disk", "Disk", "Changes when anyone writes it.", disk(layers)),
    card("context", "Model context", "Frozen until a rebuild.", context(layers)),
    card("cache", "Provider cache", "Lost to a change, or to time.", cache(layers)),
  );
}
