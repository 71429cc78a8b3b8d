// Draws the zoomable timeline: spans and points in SVG, and curves on a canvas beneath.
"use strict";

const timeline = (() => {
  const LEFT_MARGIN = 92;
  const HEIGHTS = { ruler: 24, lane: 30, points: 14, truth: 20, probabilities: 52, curve: 20 };
  const ROW_GAP = 5;
  const EDGE_WIDTH = 6;
  const root = d3.select("#timeline");
  const svg = root.select("svg");
  const canvas = root.select("canvas").node();
  const emptyLane = svg.append("rect").attr("class", "empty-lane").attr("x", LEFT_MARGIN);
  const [spansGroup, truthGroup, pointsGroup] = [0, 1, 2].map(() => svg.append("g"));
  const axis = svg.append("g");
  const ruler = svg.append("rect").attr("class", "ruler").attr("x", LEFT_MARGIN);
  const zoom = d3.zoom().on("zoom", draw);
  let x = d3.scaleLinear();
  let width = 0;

  const getLeft = (span) => Math.max(LEFT_MARGIN, x(span.start));
  const getWidth = (span) => Math.max(1, Math.min(width, x(span.end)) - getLeft(span));
  const isInView = (span) => x(span.end) > LEFT_MARGIN && x(span.start) < width;

  function drawBars(group, { spans, lanes }, top, height) {
    const bars = group
      .selectAll("g")
      .data(spans.filter(isInView))
      .join((enter) => {
        const bar = enter.append("g");
        bar.append("rect").attr("class", "body").attr("rx", 3).append("title");
        bar.append("text").attr("x", 4);
        return bar;
      })
      .classed("unlabeled", (span) => !isTask(span))
      .attr("transform", (span) => `translate(${getLeft(span)},${top + lanes.get(span) * height})`);
    bars
      .select(".body")
      .attr("width", getWidth)
      .attr("height", height - 2)
      .attr("fill", (span) => (span.task ? tasks.getColor(span.task) : "#fff"))
      .style("stroke-width", (span) => (getWidth(span) < 4 ? 0 : null))
      .select("title")
      .text(describeSpan);
    bars
      .select("text")
      .attr("y", height / 2 + 3)
      .text((span) => truncateText(isTask(span) ? span.task : "unlabeled", getWidth(span) - 6));
    return bars;
  }

  function drawRuler(top) {
    axis.attr("transform", `translate(0,${top + HEIGHTS.ruler - 3})`);
    ruler
      .attr("y", top)
      .attr("width", width - LEFT_MARGIN)
      .attr("height", HEIGHTS.ruler);
  }

  function drawSpans(layout, top) {
    emptyLane
      .attr("y", top)
      .attr("width", width - LEFT_MARGIN)
      .attr("height", layout.count * HEIGHTS.lane);
    const bars = drawBars(spansGroup, layout, top, HEIGHTS.lane)
      .classed("span", true)
      .classed("predicted", isPredicted)
      .classed("selected", (span) => span === editor.selected);
    const getEdgeWidth = (span) => Math.min(EDGE_WIDTH, getWidth(span) / 3);
    const isShown = ({ span, part }) => isTask(span) && Math.abs(x(span[part]) - width / 2) < width;
    bars
      .selectAll(".edge")
      .data((span) => ["start", "end"].map((part) => ({ span, part })).filter(isShown))
      .join("rect")
      .attr("class", "edge")
      .attr("data-part", ({ part }) => part)
      .attr(
        "x",
        ({ span, part }) => x(span[part]) - getLeft(span) - (part === "end") * getEdgeWidth(span),
      )
      .attr("width", ({ span, part }) => (x(span[part]) < LEFT_MARGIN - 1 ? 0 : getEdgeWidth(span)))
      .attr("height", HEIGHTS.lane - 2);
  }

  function drawPoints(points, top) {
    pointsGroup
      .selectAll("path")
      .data(points.filter(([time]) => x(time) >= LEFT_MARGIN))
      .join((enter) => enter.append("path").call((marker) => marker.append("title")))
      .attr("class", "point")
      .attr("d", ([time]) => `M${x(time)},${top} l7,${HEIGHTS.points} h-14 z`)
      .attr("fill", ([, task]) => tasks.getColor(task))
      .on("dblclick", (_, point) => editor.removePoint(point))
      .select("title")
      .text(([time, task]) => `${task} at ${formatTime(time)}. Double-click to remove.`);
  }

  // One value for each column of pixels, so that hours cost no more to draw than seconds.
  function drawCurve(context, values, rate, top, height, color) {
    context.beginPath();
    context.moveTo(LEFT_MARGIN, top + height);
    for (let column = LEFT_MARGIN; column <= width; column++) {
      const first = Math.floor(x.invert(column) * rate);
      const last = Math.max(first + 1, Math.floor(x.invert(column + 1) * rate));
      let sum = 0;
      for (let index = first; index < last; index++) sum += values[index] ?? 0;
      context.lineTo(column, top + height * (1 - sum / (last - first) / 255));
    }
    context.lineTo(width, top + height);
    Object.assign(context, { fillStyle: `${color}55`, strokeStyle: color });
    context.fill();
    context.stroke();
  }

  // Returns {name, height, draw(top, context)} for each row. A row of height 0 is hidden.
  // The timeline grows upward, and curves load late. On top, they never move a span under the pointer.
  function buildRows(layout) {
    const { points } = store.getEntry(player.index);
    const truth = assignLanes(toSpans(player.recording.truth ?? []));
    const { rate, probabilities = [], kinematics = [] } = curves.get(player.index) ?? {};
    const createCurveRow = (name, height, lines, getLineColor) => ({
      name,
      height: lines.length ? height : 0,
      draw: (top, context) =>
        lines.forEach((line) =>
          drawCurve(context, line.values, rate, top, height, getLineColor(line.name)),
        ),
    });
    return [
      ...kinematics.map((line) =>
        createCurveRow(line.name, HEIGHTS.curve, [line], () => "#7f93b0"),
      ),
      createCurveRow("probability", HEIGHTS.probabilities, probabilities, tasks.getColor),
      { height: HEIGHTS.ruler - ROW_GAP, draw: drawRuler },
      {
        name: "labels",
        height: layout.count * HEIGHTS.lane,
        draw: (top) => drawSpans(layout, top),
      },
      {
        name: "points",
        height: points.length && HEIGHTS.points,
        draw: (top) => drawPoints(points, top),
      },
      {
        name: "true",
        height: player.recording.truth ? truth.count * HEIGHTS.truth : 0,
        draw: (top) => drawBars(truthGroup, truth, top, HEIGHTS.truth).classed("truth", true),
      },
    ];
  }

  function rescale() {
    const { duration } = player.recording;
    const area = [
      [LEFT_MARGIN, 0],
      [width, 1],
    ];
    zoom.extent(area).translateExtent(area);
    zoom.scaleExtent([1, Math.max(1, duration / 2)]);
    x = d3
      .zoomTransform(svg.node())
      .rescaleX(d3.scaleLinear([0, duration || 1], [LEFT_MARGIN, width]));
    const ticks = d3.axisTop(x).ticks((width - LEFT_MARGIN) / 90);
    axis.call(ticks.tickSizeOuter(0).tickFormat((time) => formatTime(time, time % 1 ? 1 : 0)));
  }

  function draw() {
    width = root.node().clientWidth;
    if (!width) return;
    rescale();
    const layout = assignLanes(editor.getVisibleSpans());
    const rows = buildRows(layout);
    const height = d3.sum(rows, (row) => row.height && row.height + ROW_GAP);
    svg.attr("height", height);
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
    let top = 0;
    for (const row of rows) {
      if (row.name && row.height) {
        context.fillStyle = "#97a3b4";
        context.fillText(row.name, 0, top + row.height / 2, LEFT_MARGIN - 6);
        context.fillStyle = "#12161c";
        context.fillRect(LEFT_MARGIN, top, width - LEFT_MARGIN, row.height);
      }
      row.draw(top, context);
      top += row.height && row.height + ROW_GAP;
    }
    movePlayhead();
  }

  function movePlayhead() {
    const playheadX = x(player.time);
    root
      .select("#playhead")
      .style("transform", `translateX(${playheadX}px)`)
      .property("hidden", playheadX < LEFT_MARGIN);
  }

  function followPlayhead() {
    const playheadX = x(player.time);
    if (!dragging.isActive() && width && (playheadX < LEFT_MARGIN - 1 || playheadX > width + 1))
      svg.call(
        zoom.translateBy,
        (LEFT_MARGIN + 40 - playheadX) / d3.zoomTransform(svg.node()).k,
        0,
      );
    movePlayhead();
  }

  events.on("recording.timeline", () => svg.call(zoom.transform, d3.zoomIdentity));
  events.on("selection.timeline media.timeline", draw);
  events.on("time.timeline", followPlayhead);

  return {
    svg,
    zoom,
    draw,
    observeResize() {
      new ResizeObserver(() => root.node().clientWidth !== width && draw()).observe(root.node());
    },
    pixelsToSeconds: (pixels) => x.invert(pixels) - x.invert(0),
    getPointerTime(event) {
      const time = x.invert(d3.pointer(event, svg.node())[0]);
      return Math.max(0, Math.min(player.recording.duration, time));
    },
    zoomBy: (factor) => svg.call(zoom.scaleBy, factor, [x(player.time), 0]),
  };
})();

function describeSpan(span) {
  const confidence = getConfidence(span);
  const suffix = confidence === undefined ? "" : `, confidence ${formatPercent(confidence)}`;
  const author = isPredicted(span) && isTask(span) ? ` (predicted${suffix})` : "";
  const attributes = (span.attributes ?? []).map(([title, text]) => `; ${title}: ${text}`).join("");
  return `${span.task}: ${formatTime(span.start)} to ${formatTime(span.end)}${author}${attributes}`;
}
