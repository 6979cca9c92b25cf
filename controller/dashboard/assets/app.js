import { h, patch } from "./dom.js";
import { path } from "./api.js";
import { MB, ago, badge, bytes, capital, empty, instanceName, muted, outLink, percent, short, table, tabs } from "./parts.js";
import { plot } from "./plot.js";
import { logsTab } from "./logs.js";
import { filesTab } from "./files.js";

// A tab fills its element, and may return a function that is given the app at each refresh.
const appTabs = { overview: overviewTab, logs: logsTab, files: filesTab, releases: releasesTab, events: eventsTab };

export function appPage(view, name, tab = "overview") {
  if (!Object.hasOwn(appTabs, tab)) return view.refuse({ status: 404, message: "there is no such page" });
  const heading = h("div.heading.app", h("h1", name)), content = h("div.stack");
  view.show(name, heading, h("nav.tabs", tabs(Object.keys(appTabs).map((key) => [capital(key), path`#/apps/${name}/${key}`]), capital(tab))), content);
  const refreshed = appTabs[tab](view, name, content);
  view.keep(async () => {
    const app = await view.get(path`/apps/${name}?usage=${tab === "overview"}`);
    patch(heading, h("h1", name), badge(app.state), h("span.links", app.urls.slice(0, 5).map(outLink)),
      muted([app.release > 0 && `release ${app.release}`, ...app.buildpacks, `stack ${app.stack}`].filter(Boolean).join(" · ")));
    await refreshed?.(app);
  });
}

function overviewTab(view, name, content) {
  const cpu = plot("CPU", (sample) => sample.cpu, percent, 0.01), memory = plot("Memory", (sample) => sample.memory, bytes, MB);
  const tables = h("div.stack");
  content.append(h("div.pair", cpu.element, memory.element), tables);
  return async (app) => {
    patch(tables, h("h2", "Instances"), instances(app), app.processes.length > 0 && [h("h2", "Processes"), processes(app)]);
    const history = await view.get(path`/apps/${name}/usage`);
    cpu.draw(history);
    memory.draw(history);
  };
}

export function noInstances(app) {
  if (app.processes.length === 0) return empty("Nothing has been built", "The Events tab says how the last push went. To push again, run", `dea push ${app.name}`);
  if (app.state === "stopped") return empty("The app is stopped", "To start it, run", `dea start ${app.name}`);
  if (app.state === "sleeping") return empty("The app is asleep", "The next request wakes it.");
  return empty("No instances", "To run one, use", `dea scale ${app.name} -i 1`);
}

function instances(app) {
  const all = [...app.instances, ...app.crashes];
  if (all.length === 0) return noInstances(app);
  return table(["Instance", "State", "Since", "Node", "Release>", "CPU>", "Memory>", "Disk>", ""], all.map((instance) => {
    const { id, usage } = instance;
    const details = [instance.reason, ...instance.warnings ?? [], instance.exit_description && `last exit: ${instance.exit_description}`, instance.crashes > 0 && `crashes: ${instance.crashes}`];
    return [
      id ? h("a.name", { href: path`#/apps/${app.name}/files?instance=${id}`, title: `Files of ${id}` }, instanceName(instance)) : instanceName(instance),
      badge(instance.state), ago(instance.since), h("code", short(instance.node)), instance.release,
      usage && percent(usage.cpu), usage && bytes(usage.mem), usage && bytes(usage.disk),
      h("span.details", details.filter(Boolean).join("; "), instance.last_lines && h("code.details", instance.last_lines)),
    ];
  }));
}

const processes = (app) => table(["Type", "Running>", "Memory limit>", "Disk limit>", "Health check", "Command"], app.processes.map((process) => [
  h("strong", process.type), `${process.running}/${process.instances}`, bytes(MB * process.memory_mb), bytes(MB * process.disk_mb),
  `${process.health_check.type} ${process.health_check.endpoint ?? ""}`, h("code.details", process.command),
]));

function releasesTab(view, name, content) {
  view.keep(async () => {
    const releases = (await view.get(path`/apps/${name}/releases`)).reverse();
    patch(content, releases.length === 0 ? empty("No releases yet", "Each push, and each change of settings, makes one.")
      : table(["Release", "State", "Made by", "Buildpacks", "Droplet", "Created>"], releases.map((release) => [
        h("strong", release.number), badge(release.state), h("span.details", release.description),
        h("span.details", (release.buildpacks ?? []).map((buildpack) => buildpack.name).join(", ")), h("code", short(release.droplet)), ago(release.created),
      ])));
  });
}

function eventsTab(view, name, content) {
  view.keep(async () => {
    const events = (await view.get(path`/apps/${name}/events`)).reverse();
    patch(content, events.length === 0 ? empty("No events yet", "Pushes, crashes and other changes are listed here.")
      : table(["When", "Event", "By", "Details"], events.map((event) => [
        ago(event.time), badge(event.type), event.actor ?? muted("the platform"), h("span.details", event.message),
      ])));
  });
}
