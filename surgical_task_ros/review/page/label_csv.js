// Conversion between entries and the rows of a label file.
"use strict";

const labelCsv = (() => {
  const COLUMNS = ["start", "end", "label", "labelled_by"];
  const EXPORT_HEADER = ["recording", ...COLUMNS, "original"];
  // As in io/annotations/scope.py, whose reader honors some of these columns.
  const OFFSET_TITLE = /^(offset|(time|video|media|sync|clock|start|frame)\W?_?(offset|shift))/i;
  const SCOPE_TITLE =
    /^(video|media|file|part|rater|annotator|observer|coder)([ _]?(file|name|path|id))*$/i;
  const formatAuthor = (author) => (author === MANUAL ? "" : author);
  const parseAuthor = (row) =>
    [MODEL, ACCEPTED].find((author) => author === row.labelled_by?.toLowerCase()) ?? MANUAL;

  function formatRows({ spans, points, clipTasks, byModel }) {
    const author = formatAuthor(byModel ? MODEL : MANUAL);
    const rows = [
      ...spans.map((s) => [+s.start.toFixed(3), +s.end.toFixed(3), s.task, formatAuthor(s.author)]),
      ...points.map(([time, task]) => [time, "", task, author]),
      ...clipTasks.map((task) => ["", "", task, author]),
    ];
    // An empty row means that the recording was reviewed and has no task.
    return rows.length ? rows : [["", "", "", author]];
  }

  // The column `original` holds the rows that the page was written with, as JSON, so that a merge
  // can tell what was edited. Each is in the row that starts nearest to it.
  // The attributes in `titles` follow it.
  function formatExportRows(name, entry, original, titles) {
    const rows = formatRows(entry);
    const findNearestRow = ([start]) => d3.minIndex(rows, (row) => Math.abs(row[0] - start));
    const originals = d3.group(original ? formatRows(original) : [], findNearestRow);
    return rows.map((row, index) => {
      const attributes = new Map(entry.spans[index]?.attributes);
      const cells = titles.map((title) => attributes.get(title) ?? "");
      return [name, ...row, JSON.stringify(originals.get(index)) ?? "", ...cells];
    });
  }

  // Returns the rows that are encoded in the column `original` of `rows`.
  function parseOriginalRows(rows) {
    return rows.flatMap(({ original, line }) => {
      const toRow = (cells) =>
        Object.fromEntries(COLUMNS.map((name, column) => [name, `${cells[column]}`]));
      try {
        return JSON.parse(original || "[]").map((cells) => ({ ...toRow(cells), line }));
      } catch {
        throw new RangeError(`line ${line} has an invalid value in the column original`);
      }
    });
  }

  // Spreadsheets save with semicolons or tabs too.
  function parseRows(bytes) {
    const text = new TextDecoder().decode(bytes);
    if (text.includes("\ufffd")) throw new RangeError("it is not UTF-8; save it as CSV UTF-8");
    const cells = d3.dsvFormat(text.match(/[,;\t]/)?.[0] ?? ",").parseRows(text);
    const [header, ...rows] = cells
      .map((row, index) => ({ line: index + 1, cells: row.map((cell) => cell.trim()) }))
      .filter((row) => row.cells.some(Boolean));
    const columns = header?.cells.map((cell) => cell.toLowerCase()) ?? [];
    if (!["start", "end", "label"].every((name) => columns.includes(name)))
      throw new RangeError(`it needs the columns start, end and label, not "${columns.join()}"`);
    const toFields = (row) =>
      columns.map((name, column) => [name, unescapeFormula(row.cells[column] ?? "")]);
    const toAttributes = (row) =>
      toFields(row).flatMap(([name, text], column) =>
        name && text && ![...EXPORT_HEADER, "duration"].includes(name)
          ? [[unescapeFormula(header.cells[column]), text]]
          : [],
      );
    return rows.map((row) => ({
      ...Object.fromEntries(toFields(row)),
      line: row.line,
      attributes: toAttributes(row),
    }));
  }

  // Throws unless `rows` are one rater's labels of one video, with no offset.
  function checkScope(rows) {
    const firstValues = new Map();
    for (const { line, attributes } of rows) {
      for (const [title, text] of attributes) {
        if (OFFSET_TITLE.test(title) && /[1-9]/.test(text))
          throw new RangeError(`line ${line} has an offset in the column ${title}`);
        if (!firstValues.has(title)) firstValues.set(title, text);
        if (SCOPE_TITLE.test(title) && firstValues.get(title) !== text)
          throw new RangeError(
            `its column ${title} has both ${firstValues.get(title)} and ${text}`,
          );
      }
    }
  }

  function parseEntry(rows, duration, resolveName) {
    const entry = {
      spans: [],
      points: [],
      clipTasks: [],
      byModel: rows.every((row) => parseAuthor(row) === MODEL),
    };
    for (const row of rows) {
      const createError = (cause) => new RangeError(`line ${row.line} ${cause}`);
      const [start, end] = [row.start, row.end].map((cell) => Number(cell.replace(",", ".")));
      const [task, author] = [resolveName(row.label), parseAuthor(row)];
      if (!Number.isFinite(start + end)) throw createError("has a time that is not in seconds");
      if ((row.start || row.end) && !task) throw createError("has a time but no label");
      if (row.end && (!row.start || end < start))
        throw createError("does not start before its end");
      if (start < 0 || (task !== UNLABELED && Math.max(start, end) > duration + 2))
        throw createError(`lies outside the recording of ${duration.toFixed(1)} s`);
      const extra = row.attributes?.length && { attributes: row.attributes };
      if (row.end) entry.spans.push({ start, end, task, author, ...extra });
      else if (task === UNLABELED && row.start) throw createError("needs an end");
      else if (task === UNLABELED) entry.spans.push({ start: 0, end: duration, task, author });
      else if (row.start) entry.points.push([start, task]);
      else if (task) entry.clipTasks.push(task);
    }
    if (entry.points.length && entry.clipTasks.length)
      throw new RangeError("it has both rows with only a start and rows with no times");
    return { ...entry, spans: normalizeSpans(entry.spans) };
  }

  return {
    EXPORT_HEADER,
    formatRows,
    formatExportRows,
    parseRows,
    parseOriginalRows,
    checkScope,
    parseEntry,
  };
})();
