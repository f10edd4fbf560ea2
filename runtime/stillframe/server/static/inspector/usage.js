// What a profile has used, day by day, split by why the cache missed.

import { ask, link } from "./api.js";
import { make, redraw } from "./dom.js";
import { CAUSES, count, dollars, number, percent, sum } from "./format.js";
import { aside, button } from "./widgets.js";

const DAY_MS = 86_400_000;
const AGAIN_MS = 15_000; // a report adds up every request in its range
const SPANS = [7, 30, 90];
const NAMES = { none: "no miss", ...CAUSES };
const MEASURES = {
  "Uncached tokens": [(row) => row.input_tokens - row.cache_read_tokens, number],
  Requests: [(row) => row.requests, number],
  Cost: [(row) => row.cost, dollars],
};

const causeOf = (row) => row.cause ?? "none";
const swatch = (cause) => `cause-${cause in NAMES ? cause : "other"}`;

export class UsageView {
  span = SPANS[0];
  measure = Object.keys(MEASURES)[0];

  constructor(profile) {
    this.profile = profile;
  }

  async load() {
    const { span, profile } = this;
    if (this.days?.length === span && Date.now() - this.at < AGAIN_MS) return;
    const days = Array.from({ length: span }, (_, n) =>
      new Date(Date.now() - (span - 1 - n) * DAY_MS).toISOString().slice(0, 10),
    );
    const { usage } = await ask("usage", { profile, since: days[0], by: "day,cause" });
    if (span === this.span) Object.assign(this, { days, rows: usage, at: Date.now() });
  }

  chart(causes) {
    const [figure, written] = MEASURES[this.measure];
    const byDay = Map.groupBy(this.rows, (row) => row.day);
    const most = Math.max(...[...byDay.values()].map((rows) => sum(rows, figure)));
    const column = (day) => {
      const rows = (byDay.get(day) ?? []).toSorted((a, b) => causes.indexOf(causeOf(a)) - causes.indexOf(causeOf(b)));
      const words = [day, ...rows.map((row) => `${NAMES[causeOf(row)] ?? row.cause}: ${written(figure(row))}`)].join(
        "\n",
      );
      const piece = (row) =>
        make(`div.${swatch(causeOf(row))}`, { style: { height: `${(100 * figure(row)) / most || 0}%` } });
      return make("div.day", { key: day, title: words, role: "img", "aria-label": words }, rows.map(piece));
    };
    return [
      make("p.quiet", written(most)),
      make("div#chart", this.days.map(column)),
      make("div.line", aside(this.days[0]), make("span.quiet.end", `${this.days.at(-1)} (UTC)`)),
    ];
  }

  table(causes) {
    const row = (name, rows) => {
      const total = (field) => sum(rows, (each) => each[field]);
      const money = (field) => (total("unpriced") === total("requests") ? "not known" : dollars(total(field)));
      const cells = [
        number(total("requests")),
        number(total("input_tokens")),
        percent(total("cache_read_tokens"), total("input_tokens")),
        money("cost"),
        money("lost_cost"),
      ];
      return make(
        "tr",
        make("th", { scope: "row" }, name),
        cells.map((cell) => make("td", cell)),
      );
    };
    const names = ["Cause", "Requests", "Prompt tokens", "Cached", "Cost", "Added by misses"];
    const ofCause = (cause) =>
      row(
        [make(`i.${swatch(cause)}`), NAMES[cause] ?? cause],
        this.rows.filter((each) => causeOf(each) === cause),
      );
    const head = make(
      "thead",
      make(
        "tr",
        names.map((name) => make("th", name)),
      ),
    );
    return make(
      "div.wide",
      make("table", head, make("tbody", causes.map(ofCause)), make("tfoot", row("All", this.rows))),
    );
  }

  report() {
    if (!this.rows) return make("p.quiet", "Loading…");
    if (!this.rows.length) return make("p.quiet", `No request was made in these ${this.days.length} days.`);
    const used = this.rows.map(causeOf);
    const causes = [...new Set([...Object.keys(NAMES), ...used])].filter((cause) => used.includes(cause));
    const caveat = ([field, words]) => {
      const requests = sum(this.rows, (row) => row[field]);
      return requests && make("p.quiet", `${words}: ${count(requests, "request")}.`);
    };
    const caveats = {
      simulated: "Simulated",
      unpriced: "With no known price",
      estimated: "With estimated figures",
      failed: "Failed",
    };
    return [this.chart(causes), this.table(causes), Object.entries(caveats).map(caveat)];
  }

  draw() {
    const choose = (field, value) => () => {
      this[field] = value;
      redraw();
      link.reload();
    };
    const choices = (field, values, label) =>
      make(
        "div.tabs",
        values.map((value) =>
          button("", label(value), choose(field, value), { "aria-pressed": `${this[field] === value}` }),
        ),
      );
    return [
      make(
        "header",
        make("h1.heading", this.profile == null ? "Usage of all profiles" : "Usage"),
        choices("span", SPANS, (days) => `${days} days`),
      ),
      make(
        "section#usage.card",
        make(
          "header",
          make("h2.heading", "Each day, by the cause of the miss"),
          choices("measure", Object.keys(MEASURES), String),
        ),
        this.report(),
      ),
    ];
  }
}
