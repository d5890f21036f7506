// Measures the viewer on large recordings, in Chromium, beside the default report. Needs no GPU, and 3 GB of disk.
//
// usage: node benchmarks/viewer.js [--keep FOLDER] [EVENTS:RANKS]...
// Run `cargo build --release --workspace --examples --bins` and `scripts/node-packages` first.
// docs/performance.md has the method and the results.

import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

import { settled, startBrowser, startViewer } from "../tests/viewer/driving.js";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const GPUSCOPE = join(ROOT, "target/release/gpuscope");
const SIZES = ["100e6:1", "10e6:1", "100e6:1024", "10e6:1024"];
const SCREEN = { width: 1920, height: 1080 };
const VIEWPORTS = 200;
const FRAMES = 120;
const PATIENCE_MS = 600_000;

const WATCH_PERIOD_MS = 100;

/** The sum of some lines of a process's status. */
function memoryMb(pid, names) {
  const lines = readFileSync(`/proc/${pid}/status`, "utf8").matchAll(
    new RegExp(`(?:${names}):\\s*(\\d+)`, "g"),
  );
  return ([...lines].reduce((sum, line) => sum + Number(line[1]), 0) * 1024) / 1e6;
}

/** Gives the way to the peaks of the largest tab: of its own memory, and with the code that all of Chromium shares. */
async function watchTabs(browser) {
  const { processInfo } = await (await browser.newBrowserCDPSession()).send("SystemInfo.getProcessInfo");
  const tabs = processInfo.filter(({ type }) => type === "renderer").map(({ id }) => id);
  const most = (names) =>
    Math.max(...tabs.filter((id) => existsSync(`/proc/${id}`)).map((id) => memoryMb(id, names)));
  let ownMb = 0;
  const timer = setInterval(() => (ownMb = Math.max(ownMb, most("RssAnon|RssShmem"))), WATCH_PERIOD_MS);
  return () => {
    clearInterval(timer);
    return [ownMb, most("VmHWM")];
  };
}

const share = (values, part) => values.sort((a, b) => a - b)[Math.ceil(values.length * part) - 1];

function stopwatch() {
  const startMs = performance.now();
  return () => (performance.now() - startMs) / 1000;
}

/** Half of the events are kernels, and half their launch calls. */
function recording(folder, events, ranks) {
  const run = join(folder, `${events}-events-${ranks}-ranks`);
  const words = [run, String(events / 2), "host", ...(ranks > 1 ? [String(ranks)] : [])];
  if (!existsSync(run)) execFileSync(join(ROOT, "target/release/examples/many_kernels"), words);
  return run;
}

/** In the page: seeded viewports at every zoom and place, each until its answer is parsed. */
async function askForViewports({ count, rows, pixels }) {
  const { tracks } = await (await fetch("data/layout")).json();
  const endNs = tracks.reduce((most, track) => Math.max(most, track.end_ns), 0);
  const [allRows, timesMs] = [tracks.at(-1).row + tracks.at(-1).depth, []];
  let seed = 1;
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  for (let index = 0; index < count; index++) {
    const spanNs = Math.round(endNs * (1e4 / endNs) ** (index / count));
    const [from, first] = [endNs - spanNs, allRows - rows].map((room) => Math.floor(random() * room));
    const wanted = Array.from({ length: rows }, (_, row) => first + row);
    const startMs = performance.now();
    await (await fetch(`data/marks?rows=${wanted}&from=${from}&to=${from + spanNs}&pixels=${pixels}`)).json();
    timesMs.push(performance.now() - startMs);
  }
  return timesMs;
}

/** In the page: turns the wheel sideways for every frame, and gives the times between frames. */
async function pan(frames) {
  const [canvas, timesMs] = [document.querySelector("canvas"), []];
  for (let index = 0, lastMs = await new Promise(requestAnimationFrame); index < frames; index++) {
    canvas.dispatchEvent(new WheelEvent("wheel", { deltaX: 12, cancelable: true }));
    const nowMs = await new Promise(requestAnimationFrame);
    timesMs.push(nowMs - lastMs);
    lastMs = nowMs;
  }
  return timesMs;
}

/** From the command's start, with the overview open while the index is built. */
async function open(page, run, env) {
  const since = stopwatch();
  const viewer = await startViewer(GPUSCOPE, [run, "--no-open"], { env });
  await page.goto(viewer.url);
  const seen = (selector) => page.waitForSelector(selector).then(since);
  const indexed = async () => {
    while ("percent" in (await (await fetch(`${viewer.url}data/layout`)).json())) {
      await new Promise((resolve) => setTimeout(resolve, 50));
    }
    return since();
  };
  const [headerS, tableS, findingsS, indexS] = await Promise.all([
    seen("h1"),
    seen("table"),
    seen(".bars"),
    indexed(),
  ]);
  await settled(page);
  return { viewer, headerS, tableS, findingsS, indexS };
}

async function explore(page) {
  await page.keyboard.press("2");
  await settled(page);
  if (await page.getByText("Unfold all").count()) await page.getByText("Unfold all").click();
  await settled(page);
  const request = page.waitForRequest(/data\/marks/);
  await page.keyboard.press("w");
  const asked = new URL((await request).url()).searchParams;
  const screen = { rows: asked.get("rows").split(",").length, pixels: asked.get("pixels") };
  await settled(page);
  const [viewportsMs, framesMs] = [await page.evaluate(askForViewports, { count: VIEWPORTS, ...screen }), []];
  for (let zoom = 0; zoom < 4; zoom++) {
    for (let step = 0; step < 4; step++) await page.keyboard.press("w");
    await settled(page);
    framesMs.push(...(await page.evaluate(pan, FRAMES)));
  }
  for (const key of "3456") {
    await page.keyboard.press(key);
    await settled(page);
  }
  return { rows: screen.rows, viewportsMs, framesMs };
}

function timeReport(run) {
  const since = stopwatch();
  execFileSync(GPUSCOPE, ["report", run], { stdio: "ignore" });
  return since();
}

/** The ranks of a job have their summaries, as after `record`. */
async function measure(run, ranks) {
  rmSync(join(run, "summaries"), { recursive: true, force: true });
  const reportS = timeReport(run);
  if (ranks > 1) execFileSync(GPUSCOPE, ["summarise", run], { stdio: "ignore" });
  const ofSummaries = ranks > 1 ? { "report from summaries, s": timeReport(run) } : {};
  const [cache, browser] = [mkdtempSync(`${run}-cache-`), await startBrowser()];
  const [env, page] = [
    { ...process.env, XDG_CACHE_HOME: cache },
    await browser.newPage({ viewport: SCREEN }),
  ];
  page.setDefaultTimeout(PATIENCE_MS);
  const first = await open(page, run, env);
  const tabPeaks = await watchTabs(browser);
  const { rows, viewportsMs, framesMs } = await explore(page);
  const [tabMb, tabWithCodeMb] = tabPeaks();
  const serverMb = memoryMb(first.viewer.pid, "VmHWM");
  await first.viewer.stop();
  const second = await open(page, run, env);
  await Promise.all([second.viewer.stop(), browser.close()]);
  const cacheMb = parseInt(execFileSync("du", ["--summarize", "--bytes", cache])) / 1e6;
  rmSync(cache, { recursive: true });
  return {
    "report from events, s": reportS,
    ...ofSummaries,
    "overview: header, s": first.headerS,
    "overview: first table, s": first.tableS,
    "overview: findings, s": first.findingsS,
    "first index, s": first.indexS,
    "  to that from events (target: under 5)": first.indexS / reportS,
    "again: overview and index, s": Math.max(second.findingsS, second.indexS),
    "rows on the screen": rows,
    "viewport: median, ms": share(viewportsMs, 0.5),
    "viewport: slowest, ms (target: under 50)": share(viewportsMs, 1),
    "panning: median frame, ms": share(framesMs, 0.5),
    "panning: 95% of frames, ms": share(framesMs, 0.95),
    "server, MB (target: under 1,000)": serverMb,
    "tab, MB (target: under 300)": tabMb,
    "  with Chromium's shared code, MB": tabWithCodeMb,
    "cache, MB": cacheMb,
  };
}

const { values, positionals } = parseArgs({ options: { keep: { type: "string" } }, allowPositionals: true });
const folder = values.keep ?? mkdtempSync(join(tmpdir(), "gpuscope-viewer-"));
for (const size of positionals.length > 0 ? positionals : SIZES) {
  const [events, ranks] = size.split(":").map(Number);
  const figures = await measure(recording(folder, events, ranks), ranks);
  console.log(`${events.toLocaleString("en-US")} events, ranks: ${ranks}`);
  for (const [name, value] of Object.entries(figures))
    console.log(`  ${name.padEnd(42)} ${Number(value.toPrecision(3))}`);
}
if (!values.keep) rmSync(folder, { recursive: true });
