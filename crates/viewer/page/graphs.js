// The pictures of `gpuscope graph`.

import { keep, place } from "./address.js";
import { RECORD, eitherRun, missing } from "./cards.js";
import { button, choices, drawing, element, fill, styled } from "./dom.js";
import { load } from "./source.js";

/** @type {[string, string][]} */
const KINDS = [
  ["flow", "Kernel flow"],
  ["cuda", "CUDA graphs"],
  ["launches", "Device launches"],
  ["calls", "CPU call graph"],
];
const ZOOM_STEP = 1.25;

/** @param {Run} run */
export function graphs(run) {
  const [body, sides] = [element("div", { class: "card graph", tabindex: "0" }), element("div", "")];
  const zoom = (/** @type {number} */ factor) => {
    const svg = body.querySelector("svg");
    const width = (svg?.getBoundingClientRect().width ?? 0) * factor;
    if (svg?.parentElement)
      styled(svg.parentElement, { "--width": `${Math.max(200, width)}px`, "--most": "none" });
  };
  const show = (/** @type {string} */ kind) => {
    keep("graphs", { kind });
    const draw = async (/** @type {boolean} */ ofBaseline) => {
      const { svg, why } = await load(`graph/${kind}`, { ofBaseline });
      if (svg) return drawing(svg);
      if (kind !== "launches") return missing(why?.replaceAll("`", "") ?? "", RECORD);
      const command = `gpuscope graph ${run.input} --kind launches --cubin FILE -o launches.svg`;
      return missing(
        "No kernel in the recording is known to launch another.",
        command,
        "To search other cubins: ",
      );
    };
    fill(sides, eitherRun(body, draw));
  };
  const first = place().settings.get("kind") ?? (run.gpu_ranks.length > 0 ? "flow" : "calls");
  const zooms = element(
    "div",
    "choices apart",
    button("−", () => zoom(1 / ZOOM_STEP), "Zoom out"),
    button("+", () => zoom(ZOOM_STEP), "Zoom in"),
  );
  return element("div", "page", element("div", "toolbar", choices(KINDS, first, show), sides, zooms), body);
}
