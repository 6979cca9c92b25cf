// What several pages show in the same way.
import { h } from "./dom.js";
import { path } from "./api.js";

export const MB = 1 << 20;

export function bytes(count) {
  const units = ["B", "KB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  const value = count / 1024 ** power;
  return `${Number(value.toFixed(value < 100 ? 1 : 0))} ${units[power]}`;
}

export const percent = (share) => `${Number((100 * share).toFixed(1))}%`;
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const short = (id) => id.slice(0, 8);
export const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const full = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const spans = [["day", 86400], ["hour", 3600], ["minute", 60]];

export function ago(time) {
  if (!time) return "";
  const date = new Date(time), seconds = (Date.now() - date) / 1000;
  const [unit, size] = spans.find(([, size]) => seconds >= size) ?? [];
  return h("time", { datetime: time, title: full.format(date) }, unit ? relative.format(-Math.floor(seconds / size), unit) : "just now");
}

const tones = {
  good: ["running", "ready", "up", "current"],
  busy: ["deploying", "starting", "evacuating", "draining", "leaving"],
  warn: ["degraded", "waiting", "unhealthy", "out_of_service"],
  bad: ["crashed", "failed", "refused", "silent", "down"],
};
export const tone = (state) => Object.keys(tones).find((name) => tones[name].includes(state.toLowerCase())) ?? "idle";
export const badge = (state) => h(`span.badge.${tone(state)}`, state.toLowerCase().replaceAll("_", " "));

export const instanceName = (instance) => `${instance.process}.${instance.index}`;
export const appLink = (name) => h("a.name", { href: path`#/apps/${name}` }, name);

export function outLink(url) {
  const text = url.replace(/^https?:\/\//, "");
  return text === url || url.includes("//*.") ? h("span", text) : h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, text);
}

// A heading that ends in ">" is of a column of numbers.
export function table(headings, rows) {
  const cell = (tag, i) => (headings[i].endsWith(">") ? `${tag}.number` : tag);
  return h("div.card.scroll", h("table",
    h("thead", h("tr", headings.map((text, i) => h(cell("th", i), text.replace(/>$/, ""))))),
    h("tbody", rows.map((row) => h("tr", row.map((content, i) => h(cell("td", i), content)))))));
}

export const empty = (title, advice, command) =>
  h("div.card.empty", h("h2", title), h("p", advice), command && h("code", command));

export const muted = (...content) => h("span.muted", content);

export const meter = (label, used, total, show) =>
  h("label.meter", h("span", label), muted(`${show(used)} of ${show(total)}`), h("meter", { value: used, max: total, low: 0.75 * total, high: 0.9 * total, optimum: 0 }));

export const tabs = (links, current) =>
  links.map(([text, href]) => h("a", { href, "aria-current": text === current && "page" }, text));

// filterBox's matches says whether a text holds what has been typed.
export function filterBox(label, changed) {
  const box = h("input", { type: "search", placeholder: label, "aria-label": label, input: changed });
  return { box, matches: (text) => text.toLowerCase().includes(box.value.trim().toLowerCase()) };
}
