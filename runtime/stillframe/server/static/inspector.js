// Nothing here parses HTML: `make` appends strings as text nodes, so what users and models wrote stays text.
// URLs are relative, so the page also works where the app is mounted under a prefix.

const POLL_MS = 3000;
const KEY = "stillframe-key";
const CAUSES = {
  first_request: "first request",
  rebuild: "snapshot rebuilt",
  ttl_expired: "cache expired",
  below_minimum: "too short to cache",
  evicted: "evicted",
};

const $ = (id) => document.getElementById(id);
const number = (figure) => figure?.toLocaleString("en-US") ?? "not reported";
const count = (figure, noun) => `${number(figure)} ${noun}${figure === 1 ? "" : "s"}`;
const present = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null));

function when(seconds) {
  const date = new Date(seconds * 1000);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

// Building blocks

function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function fold(name, note, body, open = false) {
  const details = make("details", make("summary", name, note), body);
  details.dataset.name = `${open}:${name}`;
  details.open = open;
  return details;
}

const badge = (tone, text) => make(`span.badge.${tone}`, text);
const aside = (text) => make("span.quiet", text);
const facts = (pairs) => make("dl", Object.entries(pairs).flatMap(([name, value]) => [make("dt", name), make("dd", value)]));

function bar({ input_tokens: input, cache_read_tokens: read }, scale = input) {
  const cached = make("div");
  const whole = make(read == null ? "div.bar.unknown" : "div.bar", cached);
  whole.style.width = `${(100 * input) / scale || 0}%`;
  cached.style.width = `${(100 * read) / input || 0}%`;
  return whole;
}

// Only a part whose content changed is replaced, so that polling keeps selections, scrolling and open folds.
const drawn = new Map();

function draw(id, ...children) {
  const fresh = make("div", ...children);
  if (drawn.get(id)?.isEqualNode(fresh)) return;
  drawn.set(id, fresh.cloneNode(true));
  const wasOpen = new Map([...$(id).querySelectorAll("details")].map((each) => [each.dataset.name, each.open]));
  for (const each of fresh.querySelectorAll("details")) each.open = wasOpen.get(each.dataset.name) ?? each.open;
  $(id).replaceChildren(...fresh.childNodes);
}

// The three layers

function diff(text) {
  const tones = { "+": "span.tinted.good", "-": "span.tinted.bad", "@": "span.quiet" };
  return make("pre", text.split("\n").slice(2).map((line) => make(tones[line[0]] ?? "span", line)));
}

function disk({ sources, drift, notices }) {
  const stale = new Set(drift.map((each) => each.source));
  const current = sources.filter((source) => !stale.has(source.name));
  const state = (each) => (each.told ? badge("accent", "stale, model told") : badge("warn", "stale"));
  return [
    stale.size ? make("p.headline.warn", count(stale.size, "stale source")) : make("p.headline.good", "In step"),
    stale.size && make("h3", "Changed since the snapshot"),
    ...drift.map((each) => fold(each.source, state(each), diff(each.diff), true)),
    current.length && make("h3", "The same as in the snapshot"),
    ...current.map((source) => fold(source.name, aside(source.version?.slice(0, 8)), make("pre", source.text))),
    notices.length && make("h3", "Notices"),
    ...notices.map((notice) => make("p.notice.tinted.warn", `${notice.source}: ${notice.message}`)),
  ];
}

function context(layers) {
  const { generation, at, trigger } = layers.generations.at(-1);
  const tier = ({ name, text, estimated_tokens: tokens }) =>
    fold(name, aside(text ? `about ${count(tokens, "token")}` : "empty"), make("pre", text), name === "volatile");
  return [
    make("p.headline.accent", `Generation ${generation}`),
    make("h3", `Snapshot ${layers.snapshot.slice(0, 8)} · ${trigger} · ${when(at)}`),
    fold("tools", aside(number(layers.tools.length)), make("pre", layers.tools.join("\n"))),
    ...layers.tiers.map(tier),
    make("h3", "History"),
    facts({ "Sent to the model": count(layers.messages, "message"), Summarised: count(layers.archived_messages, "message") }),
    layers.summary && fold("summary", null, make("pre", layers.summary)),
  ];
}

function outcome(receipt) {
  if (receipt.error) return badge("bad", "failed");
  if (receipt.cache === "not_reported") return badge("quiet", "not reported");
  return receipt.cache === "hit" ? badge("good", "hit") : badge("warn", `miss: ${CAUSES[receipt.miss_cause] ?? receipt.miss_cause}`);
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
  const head = [make(`p.headline.${tone}`, state), make("p.quiet", why)];
  if (!last) return head;
  const reported = layers.receipts.filter((receipt) => receipt.cache !== "not_reported");
  const sum = (field) => reported.reduce((total, receipt) => total + (receipt.usage[field] ?? 0), 0);
  const hits = reported.filter((receipt) => receipt.cache === "hit").length;
  return [
    ...head,
    make("h3", last.simulated ? "Latest turn (simulated)" : "Latest turn"),
    bar(last.usage),
    facts({
      Outcome: outcome(last),
      "Prompt tokens": number(last.usage.input_tokens),
      "Read from cache": number(last.usage.cache_read_tokens),
      "Written to cache": number(last.usage.cache_write_tokens),
      Model: last.model,
    }),
    reported.length && make("h3", "Requests below"),
    reported.length && facts({
      Hits: `${hits} of ${reported.length}`,
      "Tokens from cache": `${Math.round((100 * sum("cache_read_tokens")) / sum("input_tokens") || 0)}%`,
    }),
  ];
}

// The timeline

const changes = ({ changed }) => (changed.length ? `changed: ${changed.join(", ")}` : "no source changed");

function requestRow(receipt, scale) {
  const stale = receipt.stale && `stale: ${receipt.stale.join(", ")}`;
  const notes = aside([receipt.error, receipt.miss_detail, stale].filter(Boolean).join("; "));
  const { usage } = receipt;
  const cells = [when(receipt.at), receipt.purpose, bar(usage, scale), number(usage.cache_read_tokens), number(usage.input_tokens)];
  return make("tr", [...cells, outcome(receipt), notes].map((cell) => make("td", cell)));
}

function rebuildRow(each) {
  const cell = make("td", `Rebuilt as generation ${each.generation} (${each.trigger}); ${changes(each)}`);
  cell.colSpan = 6;
  return make("tr.tinted.accent", make("td", when(each.at)), cell);
}

function timeline({ receipts, requests, generations }) {
  if (!receipts.length) return [make("p.quiet", "The model has not been asked yet.")];
  const scale = Math.max(...receipts.map((receipt) => receipt.usage.input_tokens ?? 0));
  const cut = requests > receipts.length;
  const rebuilds = generations.filter((each) => each.generation > (cut ? receipts[0].generation : 0));
  const rows = [...rebuilds, ...receipts]
    .sort((a, b) => a.generation - b.generation || a.at - b.at)
    .map((each) => (each.trigger ? rebuildRow(each) : requestRow(each, scale)));
  const names = ["Time", "Purpose", "Prompt (green is cached)", "Cached", "Tokens", "Cache", "Notes"];
  return [
    make("table", make("thead", make("tr", names.map((name) => make("th", name)))), make("tbody", rows.reverse())),
    cut && make("p.quiet", `The latest ${receipts.length} of ${number(requests)} requests.`),
  ];
}

// Talking to the server

let shown = {}; // the profile and the session on the page
let latest = 0; // a load that another has overtaken draws nothing
let loadFailed = false;

async function ask(path, profile, method = "GET") {
  const headers = { authorization: `Bearer ${sessionStorage.getItem(KEY)}` };
  const response = await fetch(`v1/${path}?${present({ profile })}`, { method, headers, cache: "no-store" });
  if (response.ok) return response.json();
  if (response.status === 401) {
    sessionStorage.removeItem(KEY);
    throw new Error("The server does not know that key.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

function complain(error) {
  $("problem").hidden = !error;
  $("problem").textContent = error?.message ?? "";
}

function show(view) {
  for (const id of ["login", "empty", "session"]) $(id).hidden = id !== view;
  $("picker").hidden = view === "login";
}

function drawPicker(profiles, { sessions, total }) {
  const { profile, session } = shown;
  const option = (name) => new Option(name ?? "(root)", name ?? "", name === profile, name === profile);
  const item = ({ id, turns, updated }) => {
    const link = make("a", id, make("small", `${count(turns, "turn")} · ${when(updated)}`));
    link.href = `#${present({ profile, session: id })}`;
    if (id === session) link.ariaCurrent = "page";
    return make("li", link);
  };
  draw("profile", [...new Set([...profiles, profile])].map(option));
  draw("sessions", sessions.map(item));
  $("more").textContent = total > sessions.length ? `The latest ${sessions.length} of ${number(total)}.` : "";
}

async function load() {
  const mine = ++latest;
  if (!sessionStorage.getItem(KEY)) return show("login");
  try {
    const wanted = new URLSearchParams(location.hash.slice(1));
    const { profiles } = await ask("profiles");
    const profile = wanted.get("profile") || profiles[0];
    const page = await ask("sessions", profile);
    const session = wanted.get("session") || page.sessions[0]?.id;
    if (mine !== latest) return;
    if (profile !== shown.profile || session !== shown.session) {
      $("outcome").textContent = "";
      show(null);
    }
    shown = { profile, session };
    history.replaceState(null, "", `#${present(shown)}`); // or the page would jump to whichever session is newest
    drawPicker(profiles, page);
    const layers = session && (await ask(`sessions/${encodeURIComponent(session)}/layers`, profile));
    if (mine !== latest) return;
    if (layers) for (const [id, view] of Object.entries({ disk, context, cache, timeline })) draw(id, view(layers));
    draw("title", session);
    show(layers ? "session" : "empty");
    if (loadFailed) complain(null);
    loadFailed = false;
  } catch (error) {
    if (mine !== latest) return;
    loadFailed = true;
    complain(error);
    show(sessionStorage.getItem(KEY) ? null : "login");
  }
}

async function rebuild(action) {
  const { profile, session } = shown;
  $("refresh").disabled = $("compress").disabled = true;
  complain(null);
  try {
    const rebuilt = await ask(`sessions/${encodeURIComponent(session)}/${action}`, profile, "POST");
    await load();
    const summarised = `${count(rebuilt.summarised_messages, "message")} summarised`;
    if (shown.profile === profile && shown.session === session) {
      $("outcome").textContent = `Rebuilt as generation ${rebuilt.generation}; ${changes(rebuilt)}; ${summarised}.`;
    }
  } catch (error) {
    complain(error);
  }
  $("refresh").disabled = $("compress").disabled = false;
}

function onSubmit(id, handle) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    handle();
    $(id).reset();
  };
}

onSubmit("login", () => {
  sessionStorage.setItem(KEY, $("key").value.trim());
  load();
});
onSubmit("find", () => (location.hash = present({ profile: shown.profile, session: $("session-id").value })));
$("profile").onchange = () => (location.hash = present({ profile: $("profile").value || null }));
$("refresh").onclick = () => rebuild("refresh");
$("compress").onclick = () => rebuild("compress");
$("forget").onclick = () => {
  sessionStorage.removeItem(KEY);
  location.replace(location.pathname);
};
window.onhashchange = load;

for (;;) {
  if (!document.hidden || !latest) await load();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
