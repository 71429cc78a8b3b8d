// Text formatting, the notice bar, and file downloads.
"use strict";

const compareNaturally = new Intl.Collator(undefined, { numeric: true }).compare;
const formatPercent = (fraction) => `${Math.round(100 * fraction)} %`;
const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function formatTime(seconds, decimals = 1) {
  const rounded = +seconds.toFixed(decimals);
  const width = decimals ? decimals + 3 : 2;
  return `${Math.floor(rounded / 60)}:${(rounded % 60).toFixed(decimals).padStart(width, "0")}`;
}

// Returns the prefix of `text` that fits in `width` pixels. A truncated text ends in "…", so that
// G11 is never read as G1.
const truncateText = (() => {
  const context = document.createElement("canvas").getContext("2d");
  context.font = "600 11px system-ui, sans-serif";
  const charWidths = new Map();
  const measureChar = (char) =>
    charWidths.get(char) ?? charWidths.set(char, context.measureText(char).width).get(char);
  return (text, width) => {
    const chars = [...text];
    const ends = d3.cumsum(chars, measureChar);
    if (ends.at(-1) <= width) return text;
    const count = d3.bisectRight(ends, width - measureChar("…"));
    return count < 3 ? "" : `${chars.slice(0, count).join("")}…`;
  };
})();

// `action`, if given, is {title, run} of an extra button.
function showNotice(message, action = null) {
  d3.select("#notice").property("hidden", !message).select("span").text(message);
  d3.select("#notice-action")
    .property("hidden", !action)
    .text(action?.title)
    .on("click", action?.run ?? null);
}

function download(name, text, type) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

// Prevents formula injection: a spreadsheet must show a name such as =1+1, not evaluate it. Readers
// remove the apostrophe.
const FORMULA = /^'*[=+\-@\t\r]/;
const unescapeFormula = (cell) => (cell[0] === "'" && FORMULA.test(cell) ? cell.slice(1) : cell);

function downloadCsv(name, rows) {
  const escapeFormula = (cell) =>
    typeof cell === "string" && FORMULA.test(cell) ? `'${cell}` : cell;
  download(
    name,
    `\ufeff${d3.csvFormatRows(rows.map((row) => row.map(escapeFormula)))}\n`,
    "text/csv",
  );
}
