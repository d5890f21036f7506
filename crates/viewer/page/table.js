// A table of the report, which can be sorted by any column.

import { button, element, fill, styled } from "./dom.js";
import { count } from "./format.js";

/** The server sends one more, if there are more. */
const MAX_ROWS = 2000;
const MORE_ROWS = 200;
/** The marks of a bar in the terminal, with which some headings begin. */
const TERMINAL_MARKS = /^[█▓▒░▄] /;

export class Row {
  /** @param {Table} table @param {number} index */
  constructor(table, index) {
    this.table = table;
    this.index = index;
    this.cells = table.rows[index];
  }

  /** @param {string} name A column's key, or else its heading. @returns {Cell} */
  cell(name) {
    const byKey = this.table.columns.findIndex((column) => column.key === name);
    return (
      this.cells[byKey >= 0 ? byKey : this.table.columns.findIndex((one) => one.heading === name)] ?? [
        null,
        "",
      ]
    );
  }

  /** @param {string} name */
  number(name) {
    const [value] = this.cell(name);
    return typeof value === "number" ? value : null;
  }

  /** @param {string} name */
  text(name) {
    return String(this.cell(name)[0] ?? "");
  }
}

/** @param {Table} data */
export function rowsOf(data) {
  return data.rows.slice(0, MAX_ROWS).map((_, index) => new Row(data, index));
}

/** A few cells are only text, such as `1.50 kJ`. @param {Exact} value */
function magnitude(value) {
  const found = typeof value === "string" && /^([\d.]+) ?([kMGT]?)/.exec(value);
  return found ? Number(found[1]) * 1000 ** (found[2] ? "kMGT".indexOf(found[2]) + 1 : 0) : value;
}

/** @typedef {ExtraColumn & {isText?: boolean}} Shown */

/** @param {Table} data @param {TableOptions} options @returns {Shown[]} */
function shownColumns(data, { lead, without = [], extras = [] }) {
  const own = data.columns.flatMap(({ heading, is_text: isText }, index) => {
    const cell = (/** @type {Row} */ row) => row.cells[index][1];
    const order = (/** @type {Row} */ row) => (isText ? row.cells[index][0] : magnitude(row.cells[index][0]));
    const isShown = heading.trim() && !without.includes(heading);
    return isShown ? [{ heading: heading.replace(TERMINAL_MARKS, ""), isText, cell, order }] : [];
  });
  return [
    ...own.filter((one) => one.heading === lead),
    ...own.filter((one) => one.heading !== lead),
    ...extras,
  ];
}

/** What is missing comes last either way. @param {Exact} a @param {Exact} b @param {number} sign */
function compare(a, b, sign) {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  const isText = typeof a === "string" && typeof b === "string";
  return sign * (isText ? a.localeCompare(b, "en", { numeric: true }) : Number(a) - Number(b));
}

/** @param {KeyboardEvent} event */
function moveByArrows(event) {
  const line = /** @type {HTMLElement} */ (event.currentTarget);
  const next = { ArrowDown: line.nextElementSibling, ArrowUp: line.previousElementSibling, Enter: line }[
    event.key
  ];
  if (event.target !== line || !(next instanceof HTMLElement)) return;
  event.preventDefault();
  next.focus();
  next.click();
}

/** @param {Table} data @param {TableOptions} options */
export function table(data, options = {}, rows = rowsOf(data)) {
  const { lead, bar, link, choose } = options;
  const columns = shownColumns(data, options);
  const longestBar = Math.max(...rows.map((row) => (bar && row.number(bar)) || 0));
  const [body, foot] = [element("tbody", ""), element("div", "foot")];
  let { limit = 8, chosen } = options;

  /** @param {Shown} column */
  const classOf = (column) => (column.heading === lead ? "text lead" : column.isText ? "text" : "");

  /** @param {Row} row @param {Shown} column @param {number} position */
  const cell = (row, column, position) => {
    const [content, href] = [column.cell(row), position === 0 && link?.(row)];
    const isLead = column.heading === lead;
    const full = isLead && (row.text("name") || row.text("path") || row.text("function"));
    const title = full || (column.isText && typeof content === "string" ? content : null);
    const made = element(
      "td",
      { class: classOf(column), title },
      href ? element("a", { href }, content) : content,
    );
    if (!isLead || !bar || longestBar <= 0) return made;
    return styled(made, { "--share": `${((row.number(bar) ?? 0) * 100) / longestBar}%` });
  };

  /** @param {Row} row */
  const line = (row) => {
    const cells = columns.map((column, position) => cell(row, column, position));
    if (!choose) return element("tr", "", ...cells);
    const click = () => {
      body.querySelector("[aria-current]")?.removeAttribute("aria-current");
      made.setAttribute("aria-current", "true");
      chosen = row.index;
      choose(row);
    };
    const traits = {
      tabindex: "0",
      click,
      keydown: moveByArrows,
      "aria-current": row.index === chosen ? "true" : null,
    };
    const made = element("tr", traits, ...cells);
    return made;
  };

  const show = () => {
    fill(body, ...rows.slice(0, limit).map(line));
    const more = Math.min(rows.length - limit, MORE_ROWS);
    const showMore = () => {
      limit += more;
      show();
      // The button that had the focus is gone.
      const last = body.lastElementChild instanceof HTMLElement ? body.lastElementChild : null;
      last?.setAttribute("tabindex", last.getAttribute("tabindex") ?? "-1");
      (foot.querySelector("button") ?? last)?.focus({ preventScroll: true });
    };
    const rest =
      data.rows.length > MAX_ROWS &&
      `The page has the first ${count(MAX_ROWS)} rows. The command line gives all.`;
    fill(
      foot,
      more > 0
        ? button(
            limit + more === rows.length && !rest
              ? `Show all ${count(rows.length)}`
              : `Show ${count(more)} more of ${count(rows.length)}${rest ? "+" : ""}`,
            showMore,
          )
        : rest,
    );
  };

  const heads = columns.map((column) => {
    const { order, heading, isText } = column;
    const sort = () => {
      const was = head.getAttribute("aria-sort");
      const isRising = was ? was === "descending" : isText;
      heads.forEach((other) => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", isRising ? "ascending" : "descending");
      rows.sort((a, b) => compare(order?.(a) ?? null, order?.(b) ?? null, isRising ? 1 : -1));
      show();
    };
    const head = element(
      "th",
      { class: classOf(column), scope: "col" },
      order && !options.isOrdered ? button(heading, sort) : heading,
    );
    return head;
  });
  show();
  const whole = element("table", "", element("thead", "", element("tr", "", ...heads)), body);
  return element("div", "table", element("div", "scroller", whole), foot);
}
