import { h, put } from "./dom.js";
import { follow, path } from "./api.js";
import { clock, filterBox, instanceName } from "./parts.js";

const firstLines = 300, keptLines = 2000;
const drawMs = 100; // an app can write faster than a page can be laid out

export function logsTab(view, name, content) {
  const lines = h("div.lines", { role: "log", tabindex: 0, "data-empty": "Waiting for output…" });
  const filter = filterBox("Filter lines", () => {
    for (const line of lines.children) line.hidden = !filter.matches(line.textContent);
    lines.scrollTop = lines.scrollHeight;
  });
  const pause = h("button", { click: () => setPaused(!paused) }, "Pause");
  let waiting = [], paused = false, timer = null;

  function setPaused(now) {
    paused = now;
    put(pause, paused ? "Resume" : "Pause");
    draw();
  }

  function element(line) {
    const source = line.process === "staging" ? line.process : instanceName(line);
    const row = h("div", { "data-stream": line.stream },
      h("time", { datetime: line.time }, line.time ? clock.format(new Date(line.time)) : "", " "), h("span.source", source, " "), h("span.text", line.text));
    row.hidden = !filter.matches(row.textContent);
    return row;
  }

  function draw() {
    timer = null;
    if (paused) return;
    const atEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 30;
    lines.append(...waiting.splice(0).map(element));
    for (let extra = lines.childElementCount - keptLines; extra > 0; extra--) lines.firstChild.remove();
    if (atEnd) lines.scrollTop = lines.scrollHeight;
  }

  content.append(h("div.toolbar", filter.box, pause), h("div.card", lines));
  view.keep((recovered) => follow(path`/apps/${name}/logs?follow=true&lines=${firstLines}`, view.signal, () => {
    recovered();
    waiting = [];
    put(lines);
  }, (batch) => {
    waiting = waiting.concat(batch.filter((line) => line.stream)).slice(-keptLines);
    timer ??= setTimeout(draw, drawMs);
  }));
}
