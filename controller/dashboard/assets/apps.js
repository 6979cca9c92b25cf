import { h, patch } from "./dom.js";
import { MB, ago, appLink, badge, bytes, empty, filterBox, instanceName, muted, outLink, sum, table, tone } from "./parts.js";

const shownDots = 12;
const rests = (app, process) => app.state === "stopped" || (app.asleep_since && process.type === "web");
const wanted = (app) => sum(app.processes, (process) => (rests(app, process) ? 0 : process.instances));
const running = (app) => sum(app.processes, (process) => process.running);
const memory = (app) => MB * sum(app.processes, (process) => process.running * process.memory_mb);
const troubled = (app) => app.state === "degraded";

const tile = (label, value, look = "") => h(`div.card.tile${look}`, muted(label), h("strong", value));

const dots = (app) => h("span.dots", app.instances.slice(0, shownDots).map((instance) =>
  h(`i.${tone(instance.state)}`, { title: `${instanceName(instance)}: ${instance.state.toLowerCase()}` })));

const row = (app) => [
  appLink(app.name),
  badge(app.state),
  [h("span.count", `${running(app)}/${wanted(app)}`), dots(app)],
  [app.urls.slice(0, 1).map(outLink), app.urls.length > 1 && muted(` +${app.urls.length - 1}`)],
  memory(app) > 0 && bytes(memory(app)),
  app.release > 0 && app.release,
  ago(app.created),
];

export function appsPage(view) {
  let apps;
  const content = h("div.stack"), filter = filterBox("Filter by name, route or state", () => apps && draw());

  function draw() {
    if (apps.length === 0) return patch(content, empty("No apps yet", "In your app's folder, run", "dea push NAME"));
    const shown = apps.filter((app) => filter.matches([app.name, app.state, ...app.routes].join(" ")));
    const degraded = apps.filter(troubled).length;
    patch(content,
      h("div.tiles",
        tile("Apps", apps.length),
        tile("Instances running", `${sum(apps, running)} of ${sum(apps, wanted)}`),
        tile("Memory reserved", bytes(sum(apps, memory))),
        tile("Degraded", degraded, degraded > 0 ? ".warn" : "")),
      shown.length === 0 ? empty("No app matches", "Change or clear the filter.")
        : table(["Name", "State", "Instances", "Route", "Memory>", "Release>", "Created>"], shown.sort((a, b) => troubled(b) - troubled(a)).map(row)));
  }

  view.show("Apps", h("div.heading", h("h1", "Apps"), filter.box), content);
  view.keep(async () => {
    apps = await view.get("/apps");
    draw();
  });
}
