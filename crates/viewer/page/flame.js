// The flame graph of the CPU samples, with callers above callees.

import { legend } from "./charts.js";
import { element, fill, styled } from "./dom.js";
import { counted } from "./format.js";

const BOX_HEIGHT = 19;
/** Of the width. A narrower box appears when one of its callers is chosen. */
const LEAST_SHARE = 0.004;
/** A share that moved by so many points has the full colour of a change. */
const LARGE_CHANGE_POINTS = 10;
/** @type {[string, string][]} */
const GROUPS = [
  ["User", "user"],
  ["OpenMP", "openmp"],
  ["MPI", "mpi"],
  ["CUDA", "cuda"],
  ["I/O", "io"],
  ["Other", "other"],
];

/** @typedef {{depth: number, name: string, samples: number, group: string, left: number, path: number}} Box */

/**
 * @param {FlameBox[]} flat @param {Map<string, number>} paths Numbers each chain of callers, equally in both runs.
 * @returns {Box[]}
 */
function laidOut(flat, paths) {
  const [nextLefts, callers] = [[0], [0]];
  return flat.map(([depth, name, samples, group]) => {
    const [left, key] = [nextLefts[depth], `${callers[depth]} ${name}`];
    const path = paths.get(key) ?? paths.size + 1;
    paths.set(key, path);
    [nextLefts[depth], nextLefts[depth + 1], callers[depth + 1]] = [left + samples, left, path];
    return { depth, name, samples, group: group ?? "other", left, path };
  });
}

/** @param {FlameBox[]} flat @param {FlameBox[]} baseline With any, the colours show the change in share. */
export function flame(flat, baseline) {
  const paths = new Map();
  const [boxes, baseBoxes] = [laidOut(flat, paths), laidOut(baseline, paths)];
  const basePcts = new Map(baseBoxes.map((box) => [box.path, (box.samples * 100) / baseBoxes[0].samples]));
  const plot = element("div", "flame");

  /** @param {Box} box @param {Box} root */
  const draw = (box, root) => {
    const [pct, basePct] = [(box.samples * 100) / boxes[0].samples, basePcts.get(box.path) ?? 0];
    const was = baseline.length > 0 ? `, was ${basePct.toFixed(1)}%` : "";
    const title = `${box.name}\n${counted(box.samples, "sample")}, ${pct.toFixed(1)}%${was}`;
    const colour = was ? (pct > basePct ? "grew" : "shrank") : `fill-${box.group}`;
    const click = () => show(box, true);
    const width = Math.min(1, box.samples / root.samples);
    const traits = { type: "button", class: `${colour}${box === root ? " root" : ""}`, title, click };
    return styled(element("button", traits, width > 0.015 && box.name), {
      left: `${(Math.max(0, box.left - root.left) * 100) / root.samples}%`,
      width: `${width * 100}%`,
      top: `${box.depth * BOX_HEIGHT}px`,
      "--change": `${Math.min(1, Math.abs(pct - basePct) / LARGE_CHANGE_POINTS) * 70}%`,
    });
  };

  /** @param {Box} root @param {boolean} takesFocus */
  const show = (root, takesFocus) => {
    const overlaps = (/** @type {Box} */ box) =>
      box.left < root.left + root.samples && box.left + box.samples > root.left;
    const shown = boxes.filter((box) => overlaps(box) && box.samples >= root.samples * LEAST_SHARE);
    fill(plot, ...shown.map((box) => draw(box, root)));
    styled(plot, { height: `${(Math.max(...shown.map((box) => box.depth)) + 1) * BOX_HEIGHT}px` });
    if (takesFocus) /** @type {HTMLElement | null} */ (plot.querySelector(".root"))?.focus();
  };
  show(boxes[0], false);
  const key =
    baseline.length > 0
      ? element("p", "quiet", "Red has a larger share than in the baseline, and green a smaller one.")
      : legend([
          GROUPS.map(([label, group]) => [
            label,
            group,
            Number(boxes.some((box) => box.group === group)),
            "",
          ]),
        ]);
  return [element("div", "bounded tall", plot), key];
}
