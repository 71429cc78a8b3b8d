// Report components: cards, with tables that save as CSV and figures that save as SVG.
"use strict";

const cards = (() => {
  const WIDTH = 1000;
  const LINE_HEIGHT = 18;
  const NAME_COLUMN_WIDTH = 190;
  const TIME_AXIS_HEIGHT = 40;
  const FONT_FAMILY = "system-ui, sans-serif";

  const formatValue = (value) =>
    typeof value === "number" && !Number.isInteger(value)
      ? value.toFixed(Math.abs(value) < 10 ? 2 : 1)
      : (value ?? "–");

  // Clears a tab, and returns a function that adds a card about the recordings at `indices`.
  function createCardFactory(selector, indices) {
    const root = d3.select(selector).text("");
    const names = indices.map((index) => DATA.recordings[index].name);
    const subject = names.length > 1 ? `${names[0]} and ${names.length - 1} more` : names[0];
    return (title, subtitle = "", isWide = true) => {
      const card = root.append("section").attr("class", isWide ? "card wide" : "card");
      card.append("h2").text(`${title} `).append("small").text(subtitle);
      return card.datum({ title, subject, recordingNames: names });
    };
  }

  function getFileName(card, suffix) {
    const { subject, title } = card.datum();
    const stem = subject === title ? `${subject} summary` : `${subject} ${title}`;
    return `${stem.replace(/[^\p{L}\p{M}\p{N}_]+/gu, "-")}.${suffix}`;
  }

  function addButton(card, text, action) {
    card.select("h2").append("button").text(text).on("click", action);
  }

  // Makes elements that are not buttons focusable, and calls `action(datum)` on Enter or Space.
  function bindKeyboard(selection, action) {
    selection.attr("tabindex", 0).attr("role", "button");
    selection.on("keydown.action", (event, datum) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      // The action may open the Review tab, where the same key is a shortcut.
      event.stopPropagation();
      event.preventDefault();
      action(datum);
    });
  }

  function bindAction(selection, action) {
    selection.classed("clickable", true).on("click", (_, datum) => action(datum));
    bindKeyboard(selection, action);
  }

  // Makes the elements one tab stop, within which the left and right arrow keys move the focus.
  function bindArrowKeys(selection) {
    const nodes = selection.attr("tabindex", (_, index) => (index ? -1 : 0)).nodes();
    selection.on("keydown.arrows", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step) return;
      event.preventDefault();
      nodes[nodes.indexOf(event.currentTarget) + step]?.focus();
    });
  }

  // A column is {title, value(row)}, and optionally `text(value)`, `unit`, `hasWarning(row)`,
  // `isCsvOnly` and `csvTitles`. The last replaces `title` in a file, with one name for each item
  // if the value is a list.
  function toCsvRows(columns, rows) {
    const roundValue = (value) => (typeof value === "number" ? +value.toFixed(3) : value);
    const header = columns.flatMap(({ title, unit, csvTitles }) =>
      (csvTitles ?? [title]).map((name) => (unit ? `${name} (${unit})` : name)),
    );
    const getCells = (row) =>
      columns
        .flatMap(({ value, csvTitles }) => value(row) ?? (csvTitles ?? [0]).map(() => ""))
        .map(roundValue);
    return [header, ...rows.map(getCells)];
  }

  function addCsv(card, columns, rows) {
    addButton(card, "Save CSV", () =>
      downloadCsv(getFileName(card, "csv"), toCsvRows(columns, rows)),
    );
  }

  function formatCell(column, row) {
    const value = column.value(row) ?? null;
    return value !== null && column.text ? column.text(value) : formatValue(value);
  }

  function addTable(card, columns, rows, action = null) {
    const visibleColumns = columns.filter((column) => !column.isCsvOnly);
    const table = card.append("table");
    const titles = table.append("tr").selectAll("th").data(visibleColumns).join("th");
    titles.text((column) => column.title);
    const tableRows = table.selectAll(null).data(rows).join("tr");
    for (const column of visibleColumns) {
      const cells = tableRows.append("td").classed("warning", (row) => column.hasWarning?.(row));
      cells.append("span").text((row) => formatCell(column, row));
    }
    if (action) {
      tableRows.classed("clickable", true).on("click", (_, row) => action(row));
      bindKeyboard(tableRows.select("span"), action);
    }
    addCsv(card, columns, rows);
  }

  // Shows the `columns` of one row in large type, each with any `getNote(row)` after its title.
  function addHeadlines(card, columns, row, action = null) {
    const visibleColumns = columns.filter((column) => !column.isCsvOnly);
    const container = card.append("div").attr("class", "headlines");
    const boxes = container.selectAll("div").data(visibleColumns).join("div");
    const values = boxes.append("b").text((column) => formatCell(column, row));
    values.classed("warning", (column) => column.hasWarning?.(row));
    boxes
      .append("small")
      .text(({ title, getNote }) => [title, getNote?.(row)].filter(Boolean).join("; "));
    if (action) bindAction(boxes, action);
    addCsv(card, columns, [row]);
  }

  // In bold, as `truncateText` measures it, which leaves a margin for another viewer's font.
  const textContext = document.createElement("canvas").getContext("2d");
  textContext.font = `600 11px ${FONT_FAMILY}`;
  const measureText = (text) => d3.sum([...text], (c) => textContext.measureText(c).width);

  function addText(parent, x, y, text, anchor = "start") {
    return parent.append("text").attr("x", x).attr("y", y).attr("text-anchor", anchor).text(text);
  }

  function addName(parent, y, name, width = NAME_COLUMN_WIDTH) {
    const text = addText(parent, 0, y, truncateText(name, width - 8));
    text.append("title").text(name);
  }

  function addAxisTitle(svg, x, y, title, angle = 0) {
    const text = addText(svg, 0, 0, title, "middle").attr("font-weight", 600);
    text.attr("transform", `translate(${x},${y}) rotate(${angle})`);
  }

  function addTimeAxis(svg, scale, y, title) {
    const ticks = scale.ticks().filter(Number.isInteger);
    const axis = d3.axisBottom(scale).tickValues(ticks);
    axis.tickFormat((seconds) => formatTime(seconds, 0));
    svg.append("g").attr("transform", `translate(0,${y})`).call(axis);
    addAxisTitle(svg, d3.mean(scale.range()), y + 34, `${title} (min:s)`);
  }

  // Returns a standalone SVG document, with the heading and background that the card provides here.
  function serializeFigure(card, svg) {
    const { title, subject, recordingNames } = card.datum();
    const heading = `${title}: ${subject}`;
    const [margin, headingHeight] = [10, 26];
    const contentBox = svg.node().viewBox.baseVal;
    const box = {
      x: -margin,
      y: -margin - headingHeight,
      width: Math.max(contentBox.width, Math.ceil(measureText(heading))) + 2 * margin,
      height: contentBox.height + headingHeight + 2 * margin,
    };
    const copy = d3.select(svg.node().cloneNode(true)).attr("style", null).attr("color", "#000");
    copy.attr("viewBox", `${box.x} ${box.y} ${box.width} ${box.height}`);
    copy.attr("width", box.width).attr("height", box.height);
    copy.selectAll("[tabindex]").attr("tabindex", null).attr("role", null);
    const background = copy.insert("rect", ":first-child").attr("fill", "#fff");
    for (const [name, value] of Object.entries(box)) background.attr(name, value);
    copy.insert("desc", ":first-child").text(`Recordings: ${recordingNames.join(", ")}`);
    copy.insert("title", ":first-child").text(heading);
    addText(copy, 0, 10 - headingHeight, heading).attr("font-weight", 600);
    // A task's name may hold characters that XML forbids, and the serializer lets them through.
    const forbidden = /[^\t\n\r\x20-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/gu;
    return new XMLSerializer().serializeToString(copy.node()).replace(forbidden, "\ufffd");
  }

  // All styles are attributes, so that the figure also renders as a standalone file.
  function addFigure(card, height, width = WIDTH) {
    const svg = card
      .append("svg")
      .attr("viewBox", `0 0 ${width} ${height}`)
      .attr("font-family", FONT_FAMILY)
      .attr("font-size", 11)
      .attr("fill", "currentColor")
      .style("max-width", `${1.3 * width}px`);
    addButton(card, "Save SVG", () =>
      download(getFileName(card, "svg"), serializeFigure(card, svg), "image/svg+xml"),
    );
    return svg;
  }

  // Returns the height of a legend of `names`, and a function that draws it.
  function createLegend(names, width = WIDTH) {
    const labels = names.map((name) => (name === UNLABELED ? "unlabeled" : name));
    const columnWidth = Math.min(width, 30 + (d3.max(labels, measureText) ?? 0));
    const columnCount = Math.floor(width / columnWidth);
    function draw(svg, top) {
      const legend = svg.append("g").attr("class", "legend");
      names.forEach((name, index) => {
        const x = (index % columnCount) * columnWidth;
        const y = top + Math.floor(index / columnCount) * LINE_HEIGHT;
        const swatch = legend.append("rect").attr("x", x).attr("y", y);
        swatch.attr("width", 12).attr("height", 12).attr("fill", tasks.getColor(name));
        addText(legend, x + 17, y + 10, truncateText(labels[index], columnWidth - 20));
      });
    }
    return { height: Math.ceil(names.length / columnCount) * LINE_HEIGHT + 6, draw };
  }

  function openRecordingAt(index, seconds) {
    showTab("review");
    player.open(index, seconds);
  }

  function addTrack(parent, index, { name, spans }, x) {
    const getWidth = (span) => x(span.end) - x(span.start);
    addText(parent, x(0) - 6, 12, name, "end");
    const bars = parent.selectAll(null).data(spans).join("rect");
    bars.attr("x", (span) => x(span.start)).attr("width", getWidth);
    bars.attr("height", LINE_HEIGHT - 1).attr("fill", (span) => tasks.getColor(span.task));
    bars.append("title").text(describeSpan);
    bindKeyboard(bars, (span) => openRecordingAt(index, span.start));
    bindArrowKeys(bars);
    for (const span of spans.filter(isTask)) {
      const label = truncateText(span.task, getWidth(span) - 4);
      if (label) addText(parent, x(span.start) + 2, 12, label).attr("fill", "#0b0e13");
    }
  }

  // A row is {index, tracks}, and a track is {name, spans}. All rows share one time axis.
  function addRibbons(card, rows) {
    const allTracks = rows.flatMap((row) => row.tracks);
    const names = new Set(allTracks.flatMap(({ spans }) => spans.map((span) => span.task)));
    const legend = createLegend([...names].sort(compareNaturally));
    const tops = d3.cumsum([
      legend.height,
      ...rows.map((row) => row.tracks.length * LINE_HEIGHT + 8),
    ]);
    const left = NAME_COLUMN_WIDTH + d3.max(allTracks, (track) => measureText(track.name));
    const maxDuration = d3.max(rows, ({ index }) => DATA.recordings[index].duration);
    const x = d3.scaleLinear([0, maxDuration], [left, WIDTH - 20]);
    const svg = addFigure(card, tops.at(-1) + TIME_AXIS_HEIGHT);
    legend.draw(svg, 0);
    addTimeAxis(svg, x, tops.at(-1), "time in the recording");
    rows.forEach(({ index, tracks }, rowIndex) => {
      const ribbon = svg.append("g").attr("class", "ribbon clickable");
      ribbon.attr("transform", `translate(0,${tops[rowIndex]})`);
      ribbon.on("click", (event) => openRecordingAt(index, x.invert(d3.pointer(event)[0])));
      addName(ribbon, (tracks.length * LINE_HEIGHT) / 2 + 3, DATA.recordings[index].name);
      tracks.forEach((track, trackIndex) => {
        const group = ribbon
          .append("g")
          .attr("transform", `translate(0,${trackIndex * LINE_HEIGHT})`);
        addTrack(group, index, track, x);
      });
    });
  }

  return {
    NAME_COLUMN_WIDTH,
    WIDTH,
    TIME_AXIS_HEIGHT,
    formatValue,
    toCsvRows,
    measureText,
    bindAction,
    createCardFactory,
    createLegend,
    addButton,
    addCsv,
    addTable,
    addHeadlines,
    addFigure,
    addText,
    addName,
    addAxisTitle,
    addTimeAxis,
    addRibbons,
  };
})();
