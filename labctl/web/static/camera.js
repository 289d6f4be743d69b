// The live picture, with its zoom and what is drawn over it.

import { age, byId, redraw, setNotice, setText, svg, threeDigits } from "./dom.js";
import { setClasses, showMeters } from "./meters.js";
import { setWarning } from "./warnings.js";

const STALE_MS = 3000;
const view = { zoom: 1, down: 0.5, across: 0.5, log: false };
const [stage, canvas] = [byId("stage"), byId("frame")];
// Greys, with red for a saturated pixel.
const palette = new Uint32Array(new Uint8Array([...Array(256).keys()].flatMap((i) => (i < 255 ? [i, i, i, 255] : [255, 40, 40, 255]))).buffer);

let scene = { detectors: [], classes: [], labels: [], right: null, axis: null };
let shown = null;
let image = null;
let request = null;
let viewChanged = false;
let lastArrival = 0;
let arrivals = 0;
let connected = true;

export function setScene(next, throttled) {
  scene = next;
  setClasses(scene);
  const slowed = "This simulated bench shares the processor with the page, so the view is slowed while it measures.";
  setText("scene-note", [scene.note, throttled && slowed].filter(Boolean).join(" "));
  if (!shown) return;
  drawOverlay();
  showMeters(shown, scene.axis);
}

export function setConnected(isConnected) {
  connected = isConnected;
  showAge();
}

/** Dims all that comes from the frame once it is old, or its service is gone, and says how old it is. */
function showAge() {
  if (!shown) return;
  const ageMs = performance.now() - lastArrival;
  const stale = !connected || ageMs > STALE_MS;
  const words = stale && `Not live: this frame is ${age(ageMs / 1000)} old`;
  document.body.classList.toggle("stale", stale);
  setNotice("frame-age", words);
  setWarning("age", words);
  byId("rate").hidden = stale;
}

/** The server answers when it has a frame other than `after`, or with nothing after a second. */
export async function nextFrame() {
  const after = viewChanged || !shown ? 0 : shown.number;
  viewChanged = false;
  request = new AbortController();
  let body;
  try {
    const response = await fetch(`api/frame?${new URLSearchParams({ ...view, after })}`, { signal: request.signal });
    if (!response.ok) throw new Error(await response.text());
    body = new Uint8Array(await response.arrayBuffer());
  } catch (error) {
    if (error.name !== "AbortError") throw error;
  }
  if (!body?.length) return;
  const end = body.indexOf(10);
  const frame = JSON.parse(new TextDecoder().decode(body.subarray(0, end)));
  if (frame.number !== shown?.number) {
    lastArrival = performance.now() - 1000 * frame.age_s;
    arrivals += 1;
  }
  shown = frame;
  drawPixels(body.subarray(end + 1));
  drawOverlay();
  showMeters(frame, scene.axis);
  byId("no-frame").hidden = true;
  const saturation = frame.saturated && `Saturated: ${frame.saturated.toLocaleString("en")} pixels`;
  setNotice("saturation", saturation);
  setWarning("saturation", saturation);
  showAge();
  setText("frame-facts", `Frame ${frame.sequence}, ${threeDigits(frame.exposure_ms)} ms`);
}

function drawPixels(shades) {
  const [rows, columns] = shown.shape;
  if (image?.width !== columns || image?.height !== rows) {
    image = new ImageData(columns, rows);
    Object.assign(canvas, { width: columns, height: rows });
    stage.style.aspectRatio = shown.sensor[1] / shown.sensor[0];
  }
  const pixels = new Uint32Array(image.data.buffer);
  for (let i = 0; i < shades.length; i++) pixels[i] = palette[shades[i]];
  canvas.getContext("2d").putImageData(image, 0, 0);
}

/** In sensor pixels, where pixel i has its centre at i. */
function drawOverlay() {
  const [top, left, height, width] = shown.box;
  const box = `${left - 0.5} ${top - 0.5} ${width} ${height}`;
  if (byId("overlay").getAttribute("viewBox") !== box) byId("overlay").setAttribute("viewBox", box);
  const size = Math.max(width, height) / 36;
  redraw("detectors", [byId("regions").checked ? scene.detectors : [], size], ([detectors]) =>
    detectors.flatMap(({ name, corners, right }) => {
      const [row, column] = [0, 1].map((axis) => Math.min(...corners.map((corner) => corner[axis])));
      return [
        svg("polygon", { class: right ? "right" : name ? "" : "bin", points: corners.map(([down, across]) => `${across},${down}`).join(" ") }),
        svg("text", { class: right ? "right" : "", x: column, y: row - size / 4, "font-size": detectors.length > scene.classes.length ? 0.75 * size : size }, name),
      ];
    }),
  );
  redraw("marks", [scene.axis, shown.spot?.map((value) => value.toFixed(1)), box], ([axis, spot]) =>
    [
      axis && svg("path", { class: "axis", d: `M${left} ${axis[0]}h${width}M${axis[1]} ${top}v${height}` }),
      spot && svg("circle", { class: "spot", cx: spot[1], cy: spot[0], r: size }),
    ].filter(Boolean),
  );
}

function changeView(changes) {
  Object.assign(view, changes);
  const margin = 0.5 / view.zoom;
  for (const axis of ["down", "across"]) view[axis] = Math.min(Math.max(view[axis], margin), 1 - margin);
  stage.classList.toggle("zoomed", view.zoom > 1);
  setText("zoom-factor", `${view.zoom.toLocaleString("en", { maximumFractionDigits: 1 })}×`);
  // A request for the present view is let finish, or a long drag would show nothing until its end.
  if (!viewChanged && performance.now() - lastArrival > 100) request?.abort();
  viewChanged = true;
}

byId("log").onchange = (event) => changeView({ log: event.target.checked });
byId("regions").onchange = () => shown && drawOverlay();
byId("zoom").oninput = (event) => changeView({ zoom: 2 ** event.target.value });
stage.onpointermove = (event) => {
  if (event.buttons !== 1 || view.zoom === 1) return;
  changeView({
    down: view.down - event.movementY / stage.clientHeight / view.zoom,
    across: view.across - event.movementX / stage.clientWidth / view.zoom,
  });
};
// A browser may restore the controls after a reload.
changeView({ log: byId("log").checked, zoom: 2 ** byId("zoom").value });

let counted = performance.now();
setInterval(() => {
  const now = performance.now();
  showAge();
  if (shown) setText("rate", `· ${Math.round((1000 * arrivals) / (now - counted))} frames/s`);
  [arrivals, counted] = [0, now];
}, 2000);
