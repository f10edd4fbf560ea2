// Small pieces that several views use.

import { link } from "./api.js";
import { make, redraw } from "./dom.js";
import { CAUSES } from "./format.js";

export const badge = (tone, text) => make(`span.badge.${tone}`, text);
export const aside = (text) => make("span.quiet", text);
export const notice = (tone, ...text) => make(`p.notice.tinted.${tone}`, ...text);
export const facts = (pairs) =>
  make(
    "dl",
    Object.entries(pairs).map(
      ([name, value]) => value && make("div", { key: name }, make("dt", name), make("dd", value)),
    ),
  );

export const fold = (name, note, body, open = false) =>
  make("details", { key: `${open}:${name}`, open: open && "" }, make("summary", make("b", name), note), body);

// A button that is off keeps the focus, which a disabled one would lose. A double click counts once.
export function button(selector, text, act, { off = false, ...attributes } = {}) {
  const onclick = (event) => off || event.detail > 1 || act(event);
  return make(`button${selector}`, { type: "button", "aria-disabled": off && "true", onclick, ...attributes }, text);
}

export function bar({ input_tokens: input, cache_read_tokens: read }, scale = input) {
  const width = (part, whole) => ({ style: { width: `${(100 * part) / whole || 0}%` } });
  return make(read == null ? "div.bar.unknown" : "div.bar", width(input, scale), make("div", width(read, input)));
}

export function outcome(receipt) {
  if (receipt.error) return badge("bad", "failed");
  if (receipt.cache === "not_reported") return badge("quiet", "not reported");
  if (receipt.cache === "hit") return badge("good", "hit");
  if (receipt.miss_cause === "first_request" && receipt.usage.cache_read_tokens)
    return badge("accent", "first request");
  return badge("warn", `miss: ${CAUSES[receipt.miss_cause] ?? receipt.miss_cause}`);
}

export function diff(text) {
  const tones = { "+": "span.tinted.good", "-": "span.tinted.bad", "@": "span.quiet" };
  return make(
    "pre.diff",
    text
      .split("\n")
      .slice(2)
      .map((line) => make(tones[line[0]] ?? "span", line)),
  );
}

// One change at a time, with its progress and then its outcome.
export class Action {
  began = null;
  lines = [];

  get off() {
    return this.began != null || link.old;
  }

  // `work` returns the outcome, as pairs of a tone and a text.
  async run(name, progress, work) {
    Object.assign(this, { began: Date.now(), progress, lines: [] });
    const ticking = setInterval(redraw, 1000);
    redraw();
    try {
      this.lines = await work();
    } catch (error) {
      const cut = `The connection was lost during ${name}, so it may not have been done. The page shows which, once the server answers.`;
      this.lines = [["bad", error.code === "no_answer" ? cut : `${name} failed. ${error.message}`]];
    }
    clearInterval(ticking);
    this.began = null;
    redraw();
    link.reload();
  }

  draw() {
    const seconds = aside(` ${Math.round((Date.now() - this.began) / 1000)} s`);
    seconds.ariaHidden = "true";
    const lines = this.began == null ? this.lines : [["accent.working", [`${this.progress}…`, seconds]]];
    return make(
      "div#outcome",
      { role: "status" },
      lines.map(([tone, text]) => notice(tone, text)),
    );
  }
}
