// Whatever makes the large figure untrue. It is repeated beside that figure, since a full screen shows nothing else.

import { byId, html, redraw } from "./dom.js";

const warnings = new Map();

/** Sets the warning of one kind, or ends it if there is no text. */
export function setWarning(kind, text) {
  if (text) warnings.set(kind, text);
  else warnings.delete(kind);
  byId("meter").classList.toggle("doubtful", warnings.size > 0);
  redraw("warnings", [...warnings.values()], (texts) => texts.map((each) => html("p", { class: "notice alarm" }, each)));
}
