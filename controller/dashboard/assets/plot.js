import { h, patch, svg } from "./dom.js";
import { clock, muted } from "./parts.js";

const width = 1000, height = 100, colours = 5;
const shortestSpan = 60e3;

// plot draws one line for each process type. Its scale is unit times a power of two, which halves to a round number.
export function plot(title, valueOf, show, unit) {
  const legend = h("span.legend"), scale = h("div.scale"), times = h("div.times");
  const area = svg("svg", {
    viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title} over time`,
    pointermove: (event) => point(event.offsetX / area.clientWidth), pointerleave: () => point(null),
  });
  const element = h("figure.card.plot", { hidden: true }, h("figcaption", h("strong", title), legend), scale, area, times);
  let series = [], pointed = null;

  function point(share) {
    pointed = share;
    draw(series);
  }

  function draw(history) {
    series = history;
    const lines = history.map(({ process, samples }) => ({ process, points: samples.map((sample) => ({ time: Date.parse(sample.time), value: valueOf(sample) })) }));
    const all = lines.flatMap((line) => line.points);
    element.hidden = all.length === 0;
    if (element.hidden) return;
    const end = all.reduce((last, { time }) => Math.max(last, time), 0);
    const start = all.reduce((first, { time }) => Math.min(first, time), end - shortestSpan);
    const top = unit * 2 ** Math.ceil(Math.log2(all.reduce((most, { value }) => Math.max(most, 1.1 * value / unit), 1)));
    const x = (time) => (width * (time - start) / (end - start)).toFixed(1), y = (value) => (height * (1 - value / top)).toFixed(1);
    const moment = start + (pointed ?? 1) * (end - start);
    const nearest = (points) => points.reduce((best, next) => (Math.abs(next.time - moment) < Math.abs(best.time - moment) ? next : best));

    patch(scale, [top, top / 2, 0].map((value) => h("span", show(value))));
    patch(times, h("span", clock.format(start)), pointed !== null && h("strong", clock.format(moment)), h("span", clock.format(end)));
    patch(legend, lines.map(({ process, points }, i) => h(`span.series${i % colours}`, h("i"), muted(process), show(nearest(points).value))));
    patch(area,
      svg("path", { class: "grid", d: [0, height / 2, height].map((level) => `M0 ${level}H${width}`).join("") }),
      lines.map(({ points }, i) => {
        const d = "M" + [points[0], ...points].map(({ time, value }) => `${x(time)} ${y(value)}`).join("L"); // a lone point is a dot
        return svg("g", { class: `series${i % colours}` },
          svg("path", { class: "under", d: `${d}V${height}H${x(points[0].time)}Z` }), svg("path", { class: "line", d }));
      }),
      pointed !== null && svg("path", { class: "cursor", d: `M${x(moment)} 0V${height}` }));
  }

  return { element, draw };
}
