// The pages that are about no one app.
import { h, patch } from "./dom.js";
import { path } from "./api.js";
import { MB, ago, appLink, badge, bytes, capital, empty, filterBox, meter, muted, outLink, short, table } from "./parts.js";

// listPage shows what a route answers, through render, which keeps to what matches the filter.
function listPage(view, title, route, render) {
  let answer;
  const content = h("div.stack"), draw = () => answer && patch(content, render(answer, filter.matches));
  const filter = filterBox("Filter", draw);
  view.show(title, h("div.heading", h("h1", title), filter.box), content);
  view.keep(async () => {
    answer = await view.get(route);
    draw();
  });
}

const megabytes = (count) => bytes(MB * count);

function room(label, total, free) {
  if (total != null) return meter(`${label} reserved`, total - free, total, megabytes);
  return free != null && h("p.meter", h("span", label), muted(`${megabytes(free)} free`));
}

function nodeCard(node) {
  const { usage } = node;
  const counts = { instances: node.instances, starting: node.starting, stopping: node.stopping, builds: node.builds };
  const facts = [...node.stacks.map((stack) => `stack ${stack}`), ...Object.entries(node.labels ?? {}).map((pair) => pair.join("="))];
  return h("section.card.node",
    h("header", h("h2", node.name || short(node.id)), badge(node.state)),
    h("p.muted", [node.ip, node.zone && `zone ${node.zone}`, node.version, short(node.id)].filter(Boolean).join(" · ")),
    node.reason && h("p.problem", capital(node.reason)),
    h("div.counts", Object.entries(counts).map(([label, count]) => h("span", h("strong", count), muted(label)))),
    room("Memory", node.memory_mb, node.free_memory_mb), room("Disk", node.disk_mb, node.free_disk_mb),
    usage && [
      meter("CPU in use", usage.used_cores, usage.cores, (cores) => Number(cores.toFixed(1))),
      meter("Memory in use", usage.used_memory_mb, usage.memory_mb, megabytes),
      meter("Disk in use", usage.used_disk_mb, usage.disk_mb, megabytes),
    ],
    h("p.facts", facts.map((fact) => h("code", fact))));
}

export const nodesPage = (view) => listPage(view, "Nodes", "/nodes", (nodes, matches) => (nodes.length === 0
  ? empty("No node has been heard from", "Apps cannot run until an agent is connected. On its machine, try", "dea doctor")
  : h("div.cards", nodes.filter((node) => matches([node.name, node.id, node.ip, node.zone, node.state].join(" "))).map(nodeCard))));

export const routesPage = (view) => listPage(view, "Routes", "/routes", (routes, matches) => (routes.length === 0
  ? empty("No routes yet", "A push gives an app its first. To add another, run", "dea route add APP HOST")
  : table(["Route", "Leads to"], routes.filter(({ route, app, address }) => matches(`${route} ${app ?? address}`))
    .map(({ url, app, address }) => [outLink(url), app ? appLink(app) : [h("code", address), muted(" outside the platform")]]))));

export function registryPage(view) {
  const app = view.query.get("app") ?? "";
  listPage(view, app ? `Registry: ${app}` : "Registry", path`/registry?app=${app}`, (registry, matches) => [
    registry.warnings.map((warning) => h("p.card.warning", warning)),
    app ? registered(registry, matches) : applications(registry, matches),
  ]);
}

function applications({ apps }, matches) {
  if (apps.length === 0) return empty("Nothing is registered", "Each running web instance is listed here, with whatever Eureka clients register.");
  return table(["Application", "Up>", "Starting>", "Out of service>", "Down>", "Unknown>"], apps.filter(({ name }) => matches(name)).map((app) => [
    h("a.name", { href: path`#/registry?app=${app.name}` }, app.name), [app.up, app.starting, app.out_of_service, app.down, app.unknown].map((count) => count || muted(0)),
  ].flat()));
}

function registered({ instances, total }, matches) {
  if (total === 0) return empty("No instances", "Nothing is registered under this name now.");
  const rows = instances.filter(({ id, status, address }) => matches(`${id} ${status} ${address}`)).map((instance) => [
    h("code.details", instance.id), badge(instance.status), h("code", instance.address), ago(instance.renewed), h("code.details", instance.metadata.join("\n")),
  ]);
  return table(["Instance", "Status", "Address", "Last heard from", "Metadata"], rows);
}
