// The large figure, a bar for each class, and the histogram.

import { byId, html, redraw, setText, threeDigits } from "./dom.js";

const ARROWS = "→↘↓↙←↖↑↗";
const MAX_NAMED_BARS = 20;
let names = [];
let head = "max";
// The class of the image on the input, if it is known.
let right = null;
let best = null;
let last = null;

// Each gives its value, or null if the frame has none, and the words under it.
const QUANTITIES = {
  offAxis: {
    better: Math.min,
    read({ off_axis_um: value, spot }, axis) {
      const eighths = spot && Math.round((4 * Math.atan2(spot[0] - axis[0], spot[1] - axis[1])) / Math.PI);
      return [value, spot ? `µm ${ARROWS.at(eighths)}` : "no light"];
    },
  },
  peak: { better: Math.max, read: ({ peak_per_ms: value }) => [value, value === null ? "no light" : "counts/ms"] },
  winner: {
    better: Math.max,
    read(frame) {
      const winner = winnerOf(frame);
      if (winner < 0) return [null, "no reading"];
      if (head === "max") return [100 * frame.shares[winner], `% on ${names[winner]}`];
      return [frame.lead, `lead of class ${names[winner]}`, 2];
    },
  },
  right: {
    better: Math.max,
    read(frame) {
      if (right === null) return [null, "known only during labctl align --mask"];
      const winner = winnerOf(frame);
      if (winner < 0 || frame.right_lead === null) return [null, "no reading"];
      const beaten = winner === right ? "" : `, but ${names[winner]} wins`;
      if (head === "max") return [100 * frame.shares[right], `% on the right detector (${names[right]})${beaten}`];
      return [frame.right_lead, `lead of the right class (${names[right]})${beaten}`, 2];
    },
  },
};

const winnerOf = ({ winner, spot }) => (spot ? winner : -1);
const large = (value, decimals) => (value < 1e5 ? value.toFixed(value < 100 ? decimals : 0) : `${threeDigits(value / 1e3)}k`);

export function setClasses(scene) {
  names = scene.classes;
  if (scene.right !== right || scene.head !== head) followRight(scene.right);
  head = scene.head;
  setText("bars-title", head === "max" ? "Light on each detector" : `Each class's score, from the ${head} head`);
  // Long names would be cut alike under the bars, so those have numbers, and the key has the names.
  const { labels } = scene;
  const every = Math.ceil(names.length / MAX_NAMED_BARS);
  const bar = (name, index) => html("div", { title: name }, html("i"), html("span", {}, index % every ? "" : labels[index]));
  redraw("bars", names, () => names.map(bar));
  const key = (name, index) => (name === labels[index] ? [] : [html("span", {}, html("b", {}, labels[index]), ` ${name}`)]);
  redraw("class-key", names, () => names.flatMap(key));
}

/** Aligning with a mask is done by the right class, so the large figure turns to it, and back afterwards. */
function followRight(next) {
  right = next;
  const quantity = byId("quantity");
  if (right !== null) quantity.value = "right";
  else if (quantity.value === "right") quantity.value = "offAxis";
  forgetBest();
}

export function showMeters(frame, axis) {
  last = [frame, axis];
  const quantity = QUANTITIES[byId("quantity").value];
  const [value, unit, decimals = 1] = axis ? quantity.read(frame, axis) : [null, ""];
  // A clipped peak would set a false best.
  if (value !== null && !frame.saturated) best = quantity.better(best ?? value, value);
  setText("figure", value === null ? "–" : large(value, decimals));
  setText("unit", unit);
  setText("best", best === null ? "" : `· best ${large(best, decimals)}`);

  const winner = winnerOf(frame);
  const isWrong = right !== null && winner >= 0 && winner !== right;
  byId("bars").classList.toggle("wrong", isWrong);
  byId("meter").classList.toggle("wrong", isWrong && ["winner", "right"].includes(byId("quantity").value));
  [...byId("bars").children].forEach((bar, index) => {
    bar.classList.toggle("winner", index === winner);
    bar.classList.toggle("right", index === right);
    bar.firstChild.style.transform = `scaleY(${winner < 0 ? 0 : (frame.bars[index] ?? 0)})`;
  });

  const tallest = Math.log1p(Math.max(...frame.histogram));
  const steps = frame.histogram.map((count) => `V${(1 - Math.log1p(count) / tallest).toFixed(3)}h1`);
  byId("histogram").firstChild.setAttribute("d", `M0 1${steps.join("")}V1z`);
  setText("full-scale", `${frame.saturation_level} counts`);
}

export function forgetBest() {
  best = null;
}

byId("reset").onclick = byId("quantity").onchange = () => {
  forgetBest();
  if (last) showMeters(...last);
};
byId("fill-screen").onclick = () => (document.fullscreenElement ? document.exitFullscreen() : byId("meter").requestFullscreen());
