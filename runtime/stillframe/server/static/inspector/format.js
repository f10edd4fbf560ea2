// Figures, times and the product's terms, in words.

export const CAUSES = {
  first_request: "first request",
  rebuild: "snapshot rebuilt",
  ttl_expired: "cache expired",
  below_minimum: "too short to cache",
  evicted: "evicted",
};

export const number = (figure) => figure?.toLocaleString("en-US") ?? "not reported";
export const count = (figure, noun) => `${number(figure)} ${noun}${figure === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${Math.round((100 * part) / whole || 0)}%`;
export const dollars = (cost) => `$${cost.toFixed(cost && cost < 1 ? 4 : 2)}`;
export const size = (bytes) => (bytes < 1000 ? count(bytes, "byte") : `${number(Math.round(bytes / 1000))} kB`);
export const sum = (items, figure) => items.reduce((total, item) => total + (figure(item) ?? 0), 0);
export const changes = ({ changed }) => (changed.length ? `changed: ${changed.join(", ")}` : "no source changed");

export function when(seconds) {
  const date = new Date(seconds * 1000);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

// A miss can still read a prefix that an earlier request left, which looks like a contradiction until it is explained.
export function sharedPrefix({ cache, miss_cause: cause, usage }) {
  if (cache !== "miss" || !usage.cache_read_tokens) return null;
  const read = `${percent(usage.cache_read_tokens, usage.input_tokens)} came from the cache`;
  return cause === "first_request"
    ? `${read}: a prefix shared with other sessions. There was no earlier prompt of its own to read.`
    : `${read}: only the start of the prompt. A hit reads all of the previous one.`;
}
