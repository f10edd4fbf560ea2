// Tool calls that wait for an approval or a result.

import { make } from "./dom.js";
import { count } from "./format.js";
import { badge, button } from "./widgets.js";

// The arguments are shown as the model wrote them: parsing them here could round a number that is being approved.
function waiting({ call_id: id, name, arguments: given, needs }, answer, off) {
  const typed = (event) => event.target.closest(".call").querySelector("input, textarea").value;
  const field = (tag, label) => make(tag, { placeholder: label, "aria-label": label });
  const send = (selector, text, body) =>
    button(selector, text, (event) => answer(name, { call_id: id, ...body(event) }), { off });
  const controls = () =>
    needs === "approval"
      ? [
          field("input", "A reason, if you refuse"),
          send(".refuse", "Refuse", (event) => ({ allow: false, reason: typed(event) })),
          send(".primary", "Approve", () => ({ allow: true })),
        ]
      : [field("textarea", "The result"), send(".primary", "Send the result", (event) => ({ result: typed(event) }))];
  return make(
    "div.call",
    { key: id },
    make("div.line", make("b", name), badge("warn", needs === "approval" ? "needs approval" : "needs a result")),
    make("pre", given),
    answer ? make("div.line", controls()) : make("p.quiet", "It takes the owner's key to answer this here."),
  );
}

// Without `answer`, the calls are only listed.
export const drawPending = (pending, answer, off) =>
  pending.length &&
  make(
    "section#pending.card",
    make("h2", `${count(pending.length, "call")} waiting`),
    pending.map((call) => waiting(call, answer, off)),
  );
