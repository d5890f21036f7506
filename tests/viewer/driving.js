// Starts the viewer and Chromium, for the tests and the benchmark.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

import { chromium } from "playwright-core";

export function startBrowser() {
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
}

/** Gives its URL, its pid, and the way to end it, which gives its exit status. */
export async function startViewer(gpuscope, words, options = {}) {
  const child = spawn(gpuscope, ["view", ...words], { stdio: ["ignore", "pipe", "pipe"], ...options });
  let said = "";
  child.stderr.on("data", (text) => (said += text));
  const closed = once(child, "close");
  const [url] = await Promise.race([once(createInterface(child.stdout), "line"), closed]);
  if (typeof url !== "string") throw new Error(`gpuscope view ended: ${said}`);
  const stop = async () => {
    child.kill("SIGINT");
    return (await closed)[0];
  };
  return { url, pid: child.pid, stop };
}

/** Waits until the view that the URL names is shown, and nothing in it is being fetched or drawn. */
export async function settled(page) {
  const isSettled = () =>
    document.querySelector("nav [aria-current]")?.hash.split("?")[0] ===
      (location.hash.split("?")[0] || "#overview") && !document.querySelector("[aria-busy=true]");
  await page.waitForFunction(isSettled);
}
