// One session: its heading and buttons, and the parts below them.

import { link, sessionRoutes } from "./api.js";
import { Conversation } from "./conversation.js";
import { make } from "./dom.js";
import { changes, count } from "./format.js";
import { drawLayers } from "./layers.js";
import { drawPending } from "./pending.js";
import { address, go, here, settle } from "./place.js";
import { drawRequest } from "./request.js";
import { Timeline } from "./timeline.js";
import { Action, badge, button, notice } from "./widgets.js";

const RECEIPTS = 20; // for the cache's recent figures

const actions = new Map(); // a slow one goes on while another session is shown, and reports to its own

export class SessionView {
  constructor(profile, id, owner) {
    const name = JSON.stringify([profile, id]);
    if (!actions.has(name)) actions.set(name, new Action());
    Object.assign(this, { profile, id, owner, ask: sessionRoutes(profile, id), action: actions.get(name) });
    this.addressOf = (request) => address({ profile, session: id, request });
    this.conversation = new Conversation(this.ask);
    this.timeline = new Timeline(this.ask, this.addressOf);
  }

  async load() {
    const mine = (this.loading = {});
    try {
      const layers = await this.ask("layers", { limit: RECEIPTS });
      if (mine !== this.loading) return;
      await Promise.all([this.conversation.load(layers), this.timeline.load(layers), this.loadRequest(layers)]);
      if (mine === this.loading) Object.assign(this, { layers, absent: null });
    } catch (error) {
      if (!["session_not_found", "invalid_request"].includes(error.code)) throw error;
      const trimmed = this.id.trim();
      if (trimmed && trimmed !== this.id && here().session === this.id) {
        settle({ ...here(), session: trimmed });
        return link.reload();
      }
      Object.assign(this, { layers: null, absent: error.message });
    }
  }

  async loadRequest({ revision, requests }) {
    const { request } = here();
    const failed = this.opened?.answer instanceof Error && this.opened.requests !== requests;
    if (!request || (this.opened?.request === request && this.opened.revision === revision && !failed)) return;
    const answer = await this.ask(`requests/${Number.parseInt(request) || 0}`).catch((error) => {
      if (["not_found", "invalid_request"].includes(error.code)) return error;
      throw error;
    });
    if (here().request === request) this.opened = { request, revision, requests, answer };
  }

  rebuild(name, progress) {
    const { messages, protected_messages: kept } = this.layers;
    this.action.run(name, progress, async () => {
      const rebuilt = await this.ask(name.toLowerCase(), {}, {});
      const summarised = rebuilt.summarised_messages;
      const why = messages
        ? `compression keeps the latest ${count(kept, "message")} (compression.protect_last_n), and no whole turn is older`
        : "the model is sent no messages";
      return [
        [
          "good",
          `Rebuilt as generation ${rebuilt.generation}; ${changes(rebuilt)}${summarised ? `; ${count(summarised, "message")} summarised` : ""}.`,
        ],
        ...(name === "Compress" && !summarised ? [["quiet", `There was nothing to summarise: ${why}.`]] : []),
        ...(rebuilt.notices ?? []).map((each) => ["warn", `${each.source}: ${each.message}`]),
      ];
    });
  }

  resolve(name, answer) {
    const done = answer.allow ? "Approved" : answer.allow === false ? "Refused" : "Answered";
    this.action.run(`The answer to ${name}`, `${done} ${name}, and the turn is going on`, async () => {
      const reply = await this.ask("resolve", {}, answer);
      return [
        ["good", `${done} ${name}.`],
        ...reply.notices.map((each) => ["warn", `${each.source}: ${each.message}`]),
      ];
    });
  }

  heading() {
    const { layers, action, profile } = this;
    const off = action.off || !layers;
    const parent =
      layers?.parent &&
      make("a.badge.quiet", { href: address({ profile, session: layers.parent }) }, `fork of ${layers.parent}`);
    return make(
      "header",
      make(
        "div.heading",
        make("h1#title", { title: this.id }, this.id),
        layers &&
          make(
            "div.line",
            layers.title && make("span.excerpt.quiet", layers.title),
            badge("quiet", layers.model),
            layers.agent && badge("accent", layers.agent),
            parent,
            layers.running && badge("good.working", "a turn is running"),
          ),
      ),
      button("#compress", "Compress", () => this.rebuild("Compress", "Compressing"), {
        off,
        title: "Summarise older turns, then rebuild the snapshot",
      }),
      button("#refresh.primary", "Refresh", () => this.rebuild("Refresh", "Refreshing"), {
        off,
        title: "Rebuild the snapshot from disk, without summarising",
      }),
    );
  }

  draw() {
    const { layers, action, timeline } = this;
    const head = [this.heading(), action.draw()];
    if (!layers)
      return [
        head,
        this.absent ? make("div#absent", notice("bad", this.absent)) : make("p#loading.card.quiet", "Loading…"),
      ];
    return [
      head,
      drawPending(layers.pending, this.owner && this.resolve.bind(this), action.off),
      drawLayers(layers),
      make(
        "div.record",
        this.conversation.draw(layers, (message) => timeline.linkFor(message)),
        timeline.draw(layers),
      ),
    ];
  }

  drawn() {
    this.conversation.drawn();
  }

  drawRequest() {
    const { request } = here();
    if (!request || this.absent) return null;
    const answer = this.opened?.request === request ? this.opened.answer : null;
    const save = () => this.saveBody(answer.number).catch(link.reload);
    return drawRequest(request, answer, this.addressOf, [
      this.owner &&
        answer?.parts?.length &&
        button("#save", "Save the body", save, { title: "The JSON, exactly as it was sent" }),
      button("#close", "Close", () => this.closeRequest()),
    ]);
  }

  closeRequest() {
    go({ profile: this.profile, session: this.id });
  }

  async saveBody(request) {
    const href = URL.createObjectURL(await this.ask(`requests/${request}/body`));
    make("a", { href, download: `request-${request}.json` }).click();
    URL.revokeObjectURL(href);
  }
}
