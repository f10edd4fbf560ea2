// One request: what the model was sent, and where that parted from the request before.

import { make } from "./dom.js";
import { count, dollars, number, sharedPrefix, size, when } from "./format.js";
import { aside, badge, bar, diff, facts, fold, notice, outcome } from "./widgets.js";

const SECTIONS = { settings: "Settings", tools: "Tools", system: "System prompt", history: "Messages" };
const UNCHANGED = {
  ttl_expired: "The cache had expired.",
  below_minimum: "The prompt is too short for this model to cache.",
  evicted: "The provider no longer had it, or answered from another machine.",
  rebuild: "The rebuild left the prompt as it was, but the provider did not read it.",
};

function placeOf({ section, name }) {
  if (section === "history") return name === "summary" ? "the summary" : `a message (${name})`;
  return { settings: "the model's settings", tools: `the tool ${name}`, system: `the ${name} tier` }[section];
}

function comparison({ receipt, previous, parting }, addressOf) {
  if (previous == null)
    return notice("quiet", "No earlier request of this session had a prompt for this one to extend.");
  const earlier = make("a", { href: addressOf(previous) }, `request ${previous}`);
  if (parting) return [notice("warn", "It parts from ", earlier, ` in ${placeOf(parting)}.`), diff(parting.diff)];
  const why = receipt.cache === "miss" && ` ${UNCHANGED[receipt.miss_cause] ?? ""}`;
  return notice(why ? "warn" : "good", "It has all of ", earlier, ", unchanged.", why);
}

function prompt({ parts, previous, shared, parting }) {
  return parts.map(({ section, name, text, estimated_tokens: tokens, attachments }, index) => {
    const files = attachments.map((each) => `\n[${each.name ?? each.media_type}, ${size(each.size)}]`);
    const edge = previous != null && index === shared;
    const words = parting ? `Parts from request ${previous} here` : `New since request ${previous}`;
    const note = [
      section === "history" && make("span.excerpt.quiet", text.slice(0, 200)),
      tokens && aside(`about ${count(tokens, "token")}`),
    ];
    return [
      section !== parts[index - 1]?.section && make("h3", SECTIONS[section]),
      edge && make(`p#edge.${parting ? "warn" : "good"}`, words),
      fold(name, note, make("pre", text, files), edge || index === parts.length - 1),
    ];
  });
}

// `opened` is the server's answer, an error, or null while it loads. `controls` go beside the title.
export function drawRequest(n, opened, addressOf, controls) {
  const { receipt } = opened ?? {};
  const title = make(
    "h1#request-title",
    `Request ${n} `,
    receipt && [outcome(receipt), receipt.simulated && badge("quiet", "simulated")],
  );
  const head = make("header", title, controls);
  if (!receipt) return [head, make("div.sheet", opened ? notice("bad", opened.message) : make("p.quiet", "Loading…"))];
  const { usage } = receipt;
  const body = [
    make("p.quiet", `${receipt.purpose} · ${receipt.model} · generation ${receipt.generation} · ${when(receipt.at)}`),
    bar(usage),
    facts({
      "Prompt tokens": number(usage.input_tokens),
      "Read from cache": number(usage.cache_read_tokens),
      "Output tokens": number(usage.output_tokens),
      Took: `${receipt.seconds.toFixed(2)} s`,
      Cost: receipt.cost && dollars(receipt.cost),
      "Added by the miss": receipt.lost_cost && dollars(receipt.lost_cost),
      Cause: receipt.miss_detail,
      "Stale sources": receipt.stale?.join(", "),
    }),
    receipt.error && notice("bad", receipt.error),
    sharedPrefix(receipt) && notice("accent", sharedPrefix(receipt)),
    opened.parts.length
      ? [make("div#comparison", comparison(opened, addressOf)), make("div#prompt", prompt(opened))]
      : notice("quiet", "This was a probe for what the provider refuses, and its prompt is not kept."),
  ];
  return [head, make("div.sheet", { key: n }, body)];
}
