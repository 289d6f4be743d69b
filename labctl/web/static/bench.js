// The holder, the SLMs, the planes, the devices and the calibration.

import { setScene } from "./camera.js";
import { age, byId, html, redraw, setNotice, setTable, setText, threeDigits } from "./dom.js";
import { forgetBest } from "./meters.js";

let label;

export function showBench(bench) {
  if (bench.name) {
    setText("bench", bench.name);
    document.title = `${bench.name}${bench.simulated ? " (simulated)" : ""} – labctl`;
    setText("align-command", bench.commands.align);
    byId("simulated").hidden = !bench.simulated;
  }
  setNotice("trouble", bench.trouble);
  setNotice("interlock", bench.interlock && `Latched dark: ${bench.interlock} Make the table safe, then run: ${bench.commands["clear-interlock"]}`);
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
  if (bench.scene) setScene(bench.scene, bench.throttled && holder);
}

function panel({ name, picture, box: [top, left, height, width] }) {
  const place = `rows ${top}–${top + height - 1}, columns ${left}–${left + width - 1}`;
  return html("figure", {}, html("img", { src: picture, alt: `Grey levels on ${name}` }), html("figcaption", {}, name, html("small", {}, place)));
}

function showCalibration({ calibration, calibration_set_aside: setAside, trouble, commands }) {
  const none = setAside ? `Not in use: ${setAside}.` : `None. Run: ${commands?.calibrate}`;
  setText("calibration", trouble ? "Not known." : calibration ? `${calibration.id}. Lower scores are better.` : none);
  const steps = (calibration?.steps ?? []).map(({ step, made, quality, before, after }) => ({
    Step: step,
    Age: age((Date.now() - Date.parse(made)) / 1000),
    Score: quality ? `${threeDigits(before)} → ${threeDigits(after)}` : "",
    Of: quality ?? "made on another PC",
  }));
  setTable("steps", steps);
}
