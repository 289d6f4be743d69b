// Masks, measurements and campaigns, and the plot of their gaps.

import { byId, html, redraw, setTable, svg } from "./dom.js";

const COLOURS = ["#58c4f0", "#ffb02e", "#69f08a", "#f78fb3", "#c3a6ff", "#f5f06a", "#ff7a5c", "#b8c0cc"];
let points = [];

export function showWorkspace(workspace) {
  setTable("campaigns", workspace.campaigns.map((campaign) => campaign.row), "None yet. Run labctl campaign run FILE.");
  const { troubles } = workspace;
  redraw("pauses", troubles, () => troubles.map((text) => html("p", { class: "notice" }, text)));
  const chosen = byId("plotted").value;
  redraw("plotted", workspace.campaigns.map((campaign) => campaign.name), (names) => [
    new Option("All recent measurements", ""),
    ...names.map((name) => new Option(`Campaign ${name}`, name, false, name === chosen)),
  ]);
  if (!workspace.points) return;
  points = workspace.points;
  setTable("masks", workspace.masks, "None yet. Run labctl demo or labctl train.");
  setTable("measurements", workspace.measurements, "None yet. Each measurement of a mask appears here.");
  plot();
}

/** Round values that span `values` and zero. */
function ticks(values, leastSpan) {
  const [low, high] = [Math.min(0, ...values), Math.max(leastSpan, ...values)];
  const decade = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = decade * [1, 2, 5, 10].find((factor) => (high - low) / (decade * factor) <= 5);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

const scale = (marks, from, to) => (value) => from + ((to - from) * (value - marks[0])) / (marks.at(-1) - marks[0]);

function plot() {
  const { clientWidth: width, clientHeight: height } = byId("gaps");
  const campaign = byId("plotted").value;
  const plotted = points.filter((point) => !campaign || point.campaign === campaign);
  // Gaps of another bench, dataset, level of correction or kind of network are another quantity.
  const groups = [...new Set(plotted.map((point) => point.group))].sort();
  const colour = (group) => COLOURS[groups.indexOf(group) % COLOURS.length];
  const across = ticks(plotted.map((point) => point.roughness), 1000);
  const up = ticks(plotted.flatMap((point) => point.interval.map((end) => 100 * end)), 5);
  const [x, y] = [scale(across, 48, width - 28), scale(up, height - 38, 10)];
  const text = (words, attributes) => svg("text", { "text-anchor": "middle", ...attributes }, words);

  byId("gaps").replaceChildren(
    ...up.flatMap((mark) => [
      svg("path", { class: "grid", d: `M48 ${y(mark)}H${width - 28}` }),
      text(mark, { x: 42, y: y(mark) + 4, "text-anchor": "end" }),
    ]),
    ...across.map((mark) => text(mark.toLocaleString("en"), { x: x(mark), y: height - 21 })),
    text("Roughness", { x: width / 2, y: height - 3 }),
    text("Gap in points, with 95% interval", { transform: `translate(11 ${height / 2 - 14}) rotate(-90)` }),
    ...plotted.map(({ mask, group, roughness, gap, interval: [low, high] }) =>
      svg(
        "g",
        { class: "point", stroke: colour(group), fill: colour(group) },
        svg("title", {}, `${mask} on ${group}: ${(100 * gap).toFixed(1)} points`),
        svg("path", { d: `M${x(roughness)} ${y(100 * low)}V${y(100 * high)}`, opacity: 0.6 }),
        svg("circle", { cx: x(roughness), cy: y(100 * gap), r: 3 }),
      ),
    ),
  );
  const key = (group) => svg("svg", { width: 16, height: 10 }, svg("circle", { cx: 5, cy: 5, r: 4, fill: colour(group) }));
  redraw("legend", groups, () => groups.map((group) => html("div", {}, key(group), group)));
}

byId("plotted").onchange = plot;
addEventListener("resize", plot);
