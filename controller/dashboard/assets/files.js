import { h, patch, put } from "./dom.js";
import { path } from "./api.js";
import { ago, bytes, capital, empty, instanceName, muted, short, table, tabs } from "./parts.js";
import { noInstances } from "./app.js";

export function filesTab(view, name, content) {
  const parts = (view.query.get("path") ?? "").split("/").filter(Boolean);
  const choices = h("nav.choices", { "aria-label": "Instances" }), shown = h("div.stack");
  const address = (instance, to) => path`#/apps/${name}/files?instance=${instance}&path=${to.join("/")}`;
  const label = (instance) => `${instanceName(instance)} ${short(instance.id)}${instance.state === "CRASHED" ? " (crashed)" : ""}`;
  let chosen = view.query.get("instance"), asked = false;
  content.append(choices, shown);

  async function load() {
    const trail = h("span.trail", ["/home/vcap", ...parts].map((part, i) => [i > 0 && muted("/"), h("a", { href: address(chosen, parts.slice(0, i)) }, part)]));
    try {
      const file = await view.get(path`/apps/${name}/instances/${chosen}/preview?path=${parts.join("/")}`);
      put(shown, h("div.toolbar", trail, !file.folder && h("a.button", { href: file.url, target: "_blank", rel: "noopener noreferrer" }, `Open all ${bytes(file.size)}`)),
        file.folder ? listing(file) : preview(file));
    } catch (error) {
      if (![400, 403, 404, 422].includes(error.status)) throw error;
      put(shown, h("div.toolbar", trail), empty("This cannot be shown", capital(error.message)));
    }
  }

  function listing({ entries, cut }) {
    if (entries.length === 0) return empty("This folder is empty");
    const rows = entries.sort((a, b) => (b.type === "dir") - (a.type === "dir")).map((entry) => [
      [h("a.file", { href: address(chosen, [...parts, entry.name]) }, entry.name, entry.type === "dir" && "/"), entry.target && muted(" → ", entry.target)],
      entry.type === "file" && bytes(entry.size), ago(entry.modified),
    ]);
    return [table(["Name", "Size>", "Changed>"], rows), cut && h("p.muted", `These are the first ${entries.length} entries; dea files lists them all.`)];
  }

  return (app) => {
    const all = [...app.instances, ...app.crashes].filter((instance) => instance.id);
    chosen ??= all[0]?.id;
    if (!chosen) return patch(shown, noInstances(app));
    const current = all.find((instance) => instance.id === chosen);
    patch(choices, tabs(all.map((instance) => [label(instance), address(instance.id, parts)]), current && label(current)));
    if (!asked) view.once(load);
    asked = true;
  };
}

function preview({ text, size, cut, binary }) {
  if (size === 0) return empty("This file is empty");
  if (binary) return empty("This is not text", "Open it to save it, or use dea files.");
  return [h("pre.card.content", text), cut && h("p.muted", "This is only the beginning of the file.")];
}
