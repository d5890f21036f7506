// Quantities for axes and tooltips, in the units of the report. Tables come with their text.

/** @param {number} value @param {number} step @param {string[]} units */
function scaled(value, step, units) {
  let unit = 0;
  for (; Math.abs(value) >= step - 0.5 && unit + 1 < units.length; unit++) value /= step;
  const size = Math.abs(value);
  return `${value.toFixed(unit === 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2)} ${units[unit]}`;
}

/** @param {number} ns */
export function duration(ns) {
  return scaled(ns, 1000, ["ns", "us", "ms", "s"]);
}

/** @param {number} value */
export function bytes(value) {
  return scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
}

/** @param {number} ns */
export function moment(ns, decimals = 9) {
  return `${(ns / 1e9).toFixed(decimals)} s`;
}

/** @param {number} value */
export function count(value) {
  return value.toLocaleString("en-US");
}

/** @param {number} value @param {string} one */
export function counted(value, one, many = `${one}s`) {
  return `${count(value)} ${value === 1 ? one : many}`;
}

/** @param {number} percent */
export function change(percent) {
  return Math.abs(percent) < 0.05 ? "0.0%" : `${percent > 0 ? "+" : ""}${percent.toFixed(1)}%`;
}

/** A counter's name ends with its unit. @param {string} name @param {number} value */
export function reading(name, value) {
  const unit = /\((bytes|%|W)\)$/.exec(name)?.[1];
  if (unit === "bytes") return bytes(value);
  const number = count(Number(value.toPrecision(Math.abs(value) < 1000 ? 3 : 7)));
  return unit === "W" ? `${number} W` : number + (unit ?? "");
}

/** `late_launch` as `Late launch`. @param {string} word */
export function spelled(word) {
  return (word.charAt(0).toUpperCase() + word.slice(1).replaceAll("_", " ")).replace(
    /\b(mpi|gpu)\b/gi,
    (letters) => letters.toUpperCase(),
  );
}
