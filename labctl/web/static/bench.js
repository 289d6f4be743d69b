// The holder, the SLMs, the planes, the devices and the calibration.

import { setConnected, setScene } from "./camera.js";
import { age, byId, html, redraw, setNotice, setTable, setText, threeDigits } from "./dom.js";
import { forgetBest } from "./meters.js";
import { setWarning } from "./warnings.js";

const ADVICE_WHILE_ALIGNING = 3;
let label;

export function showBench(bench) {
  if (bench.name) {
    setText("bench", bench.name);
    document.title = `${bench.name}${bench.simulated ? " (simulated)" : ""} – labctl`;
    setText("align-command", bench.commands.align);
    byId("simulated").hidden = !bench.simulated;
  }
  setNotice("trouble", bench.trouble);
  const latched = bench.interlock && `Latched dark: ${bench.interlock} Make the table safe, then run: ${bench.commands["clear-interlock"]}`;
  setNotice("interlock", latched);
  setWarning("trouble", bench.trouble);
  setWarning("interlock", latched);
  const failed = (bench.devices ?? []).filter((device) => device.fault);
  setWarning("devices", !latched && failed.map(({ name, fault }) => `${name}: ${fault}`).join(" "));
  setConnected(!bench.trouble);
  const { holder } = bench;
  setText("holder", bench.trouble ? "" : holder ? `Held by ${holder.name}, for ${age(holder.held_s)}` : "Nobody holds the bench");
  if (label !== bench.label) forgetBest();
  label = bench.label;
  setText("label", bench.label ? `– ${bench.label}` : "");
  redraw("panels", bench.panels ?? [], (panels) => (panels.length ? panels.map(panel) : [html("p", { class: "note" }, "Not known.")]));
  setTable("planes", bench.planes ?? []);
  const devices = (bench.devices ?? []).map(({ name, model, fault }) => ({ Device: name, Model: model, Health: fault ?? "ok" }));
  setTable("devices", devices, "Not known.", (row) => (row.Health === "ok" ? "" : "fault"));
  showCalibration(bench);
  showAdvice(bench);
  if (bench.scene) setScene(bench.scene, bench.throttled && holder);
}

function panel({ name, picture, box: [top, left, height, width] }) {
  const place = `rows ${top}–${top + height - 1}, columns ${left}–${left + width - 1}`;
  return html("figure", {}, html("img", { src: picture, alt: `Grey levels on ${name}` }), html("figcaption", {}, name, html("small", {}, place)));
}

function showCalibration({ calibration, calibration_set_aside: setAside, commands }) {
  const none = setAside ? `Not in use: ${setAside}.` : `None. Run: ${commands?.calibrate}`;
  setText("calibration", calibration === undefined ? "Not known." : calibration ? `${calibration.id}. Lower scores are better.` : none);
  const steps = (calibration?.steps ?? []).map(({ step, made, quality, before, after }) => ({
    Step: step,
    Age: age((Date.now() - Date.parse(made)) / 1000),
    Score: quality ? `${threeDigits(before)} → ${threeDigits(after)}` : "",
    Of: quality ?? "made on another PC",
  }));
  setTable("steps", steps);
}

/** While someone is at the mirrors, the first of the advice also stands under the camera's picture, where they look. */
function showAdvice({ calibration, aligning, commands }) {
  const advice = calibration?.advice ?? [];
  byId("advice").hidden = !advice.length;
  byId("aligning-advice").hidden = !advice.length || !aligning;
  if (!advice.length) return;
  const made = Math.max(...calibration.steps.map((step) => Date.parse(step.made)));
  const when = new Date(made).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const box = ([sentences, total]) => [
    html("h2", {}, `Advice from the calibration of ${when}`),
    html("ol", {}, ...sentences.map((sentence) => html("li", {}, sentence))),
    ...(total > sentences.length ? [html("p", {}, html("a", { href: "#advice" }, `See all ${total} points.`))] : []),
    html("p", { class: "note" }, "It does not follow your adjustments. Afterwards, run: ", html("code", {}, commands.calibrate)),
  ];
  redraw("advice", [advice, advice.length, when], box);
  redraw("aligning-advice", [advice.slice(0, ADVICE_WHILE_ALIGNING), advice.length, when], box);
}
