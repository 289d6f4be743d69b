import { showBench } from "./bench.js";
import { nextFrame } from "./camera.js";
import { setNotice } from "./dom.js";
import { showWorkspace } from "./workspace.js";

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A hidden tab asks for nothing, and a failure is tried again. */
async function repeat(pauseMs, work, onFailure = () => {}) {
  for (;;) {
    try {
      if (!document.hidden) await work();
    } catch (error) {
      onFailure(error);
      await sleep(1000);
    }
    if (pauseMs || document.hidden) await sleep(pauseMs || 250);
  }
}

async function get(path) {
  const response = await fetch(path);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

let version = "";

repeat(0, nextFrame);
repeat(
  1000,
  async () => showBench(await get("api/bench")),
  () => showBench({ trouble: "labctl ui does not answer. The page goes on when it runs again." }),
);
repeat(
  3000,
  async () => {
    const workspace = await get(`api/workspace?${new URLSearchParams({ version })}`);
    showWorkspace(workspace);
    version = workspace.version;
    setNotice("workspace-trouble", "");
  },
  (error) => setNotice("workspace-trouble", `The workspace cannot be read: ${error.message}`),
);
