// The reports' measures of a recording, and their reference ranges in other recordings.
"use strict";

const measures = (() => {
  const IDLE_M_PER_S = 0.002;
  const MIN_REFERENCE_COUNT = 5;
  const UNCLASSIFIED = "not classified";
  const [MIN_PACE_FACTOR, MAX_PACE_FACTOR] = [Math.sqrt(1.2), 3];
  let usesTruth = Boolean(DATA.reportsUseTruth);

  const hasTruth = (index) => toSpans(DATA.recordings[index].truth ?? []).some(isTask);
  const showsTruth = (index) => usesTruth && hasTruth(index);
  const getSpans = (index) =>
    showsTruth(index) ? toSpans(DATA.recordings[index].truth) : store.getSpans(index);
  const hasPredictions = (index) =>
    getSpans(index).some((span) => isTask(span) && span.author === MODEL);

  function getSourceName(index) {
    if (showsTruth(index)) return "true";
    return hasPredictions(index) ? "predicted" : "";
  }

  // Returns the instruments' path length in meters and their idle time in seconds, within `spans`.
  function measureMotion(index, spans) {
    const { travel, rate } = curves.get(index) ?? {};
    if (!travel) return { path: null, idle: null };
    const slices = spans.map((s) =>
      travel.subarray(Math.round(s.start * rate), Math.round(s.end * rate)),
    );
    const isIdle = (meters) => meters * rate < IDLE_M_PER_S;
    return {
      path: d3.sum(slices, (part) => d3.sum(part)),
      idle: d3.sum(slices, (part) => part.filter(isIdle).length) / rate,
    };
  }

  // Returns null for a recording with no task span. Tasks are in order of their first start.
  function measureRecording(index) {
    const spans = getSpans(index).filter(isTask);
    if (!spans.length) return null;
    const totalSpan = { start: spans[0].start, end: d3.max(spans, (span) => span.end) };
    const measureTask = (taskSpans) => ({
      seconds: d3.sum(taskSpans, getDuration),
      count: taskSpans.length,
      firstStart: taskSpans[0].start,
      ...measureMotion(index, taskSpans),
    });
    return {
      index,
      seconds: getDuration(totalSpan),
      ...measureMotion(index, [totalSpan]),
      hasMotion: Boolean(curves.get(index)?.travel),
      isPredicted: hasPredictions(index),
      unlabeled: d3.sum(getSpans(index), (span) => (isTask(span) ? 0 : getDuration(span))),
      tasks: d3.rollup(spans, measureTask, (span) => span.task),
    };
  }

  const measureAll = () => d3.range(DATA.recordings.length).map(measureRecording).filter(Boolean);

  function computeRange(values) {
    return values.length ? [0.1, 0.9].map((fraction) => d3.quantile(values, fraction)) : null;
  }

  function computeReference(others) {
    const names = new Set(others.flatMap((other) => [...other.tasks.keys()]));
    const computeTaskRanges = (task) => {
      const rows = others.map((other) => other.tasks.get(task));
      return {
        seconds: computeRange(rows.map((row) => row?.seconds ?? 0)),
        count: computeRange(rows.map((row) => row?.count ?? 0)),
        firstStart: computeRange(rows.filter(Boolean).map((row) => row.firstStart)),
      };
    };
    return {
      recordingCount: others.length,
      seconds: computeRange(others.map((other) => other.seconds)),
      tasks: new Map(
        [...names].sort(compareNaturally).map((task) => [task, computeTaskRanges(task)]),
      ),
    };
  }

  // Returns a function that maps a model's task to its current name: if it is gone from the labels,
  // the name that now has most of its time.
  function createNameMapper(modelTasks) {
    const predicted = DATA.recordings.map((recording, index) => [
      toSpans(recording.predicted ?? []),
      getSpans(index),
    ]);
    const usedTasks = new Set(predicted.flatMap(([, spans]) => spans.map((span) => span.task)));
    const overlaps = d3.group(computeTaskOverlaps(predicted), ([task]) => task);
    return (task) => {
      const [, name] = d3.greatest(overlaps.get(task) ?? [], (row) => row[2]) ?? [];
      return usedTasks.has(task) || !name || name === UNLABELED || modelTasks.has(name)
        ? task
        : name;
    };
  }

  // Returns a function from a recording index to the reference ranges of the model's training
  // recordings, or else of the other recordings.
  function createReferenceLookup(cases) {
    const modelTasks = new Set(
      DATA.recordings.flatMap(
        (recording) => recording.reference?.tasks.map(([task]) => task) ?? [],
      ),
    );
    const toCurrentName = modelTasks.size && createNameMapper(modelTasks);
    return (index) => {
      const { reference } = DATA.recordings[index];
      if (!reference) return computeReference(cases.filter((other) => other.index !== index));
      return {
        ...reference,
        tasks: new Map(reference.tasks.map(([task, ranges]) => [toCurrentName(task), ranges])),
      };
    };
  }

  // Returns "slower", "faster", UNCLASSIFIED, or "" for a normal duration or an absent task. One
  // case in five lies outside `range`, so it is extended by half its logarithmic width on each
  // side. That width is unbounded as the lower limit approaches 0, so the factor is clamped.
  function classifyPace(seconds, range, referenceCount) {
    if (!seconds) return "";
    if (!range || referenceCount < MIN_REFERENCE_COUNT) return UNCLASSIFIED;
    const [low, high] = range;
    const halfWidthFactor = low ? Math.sqrt(high / low) : Infinity;
    const factor = Math.min(Math.max(halfWidthFactor, MIN_PACE_FACTOR), MAX_PACE_FACTOR);
    if (seconds > high * factor) return "slower";
    return seconds < low / factor ? "faster" : "";
  }

  // Warns if the recordings at `indices` use predictions, and offers any true labels instead.
  function addSource(card, indices, redraw) {
    const line = card.append("p");
    const predictedCount = indices.filter(hasPredictions).length;
    if (predictedCount) {
      const total = indices.length;
      const suffix =
        total > 1 ? ` for ${predictedCount} of ${formatCount(total, "recording")}` : "";
      line
        .append("span")
        .attr("class", "warning")
        .text(`Predicted by a model${suffix}, and not corrected. `);
    }
    if (!DATA.recordings.some((_, index) => hasTruth(index))) return;
    const label = line.append("label").attr("class", "truth-toggle");
    const checkbox = label.append("input").attr("type", "checkbox").property("checked", usesTruth);
    label.append("span").text(" Use the true labels in place of predictions and edits");
    if (!indices.every(hasTruth)) label.append("span").text(", in recordings that have them");
    checkbox.on("change", () => {
      const tabElement = card.node().parentNode;
      usesTruth = !usesTruth;
      redraw();
      tabElement.querySelector(".truth-toggle input").focus(); // The redraw replaced the checkbox.
    });
  }

  const createTimeColumn = (title, value) => ({
    title,
    value,
    unit: "s",
    text: (s) => formatTime(s, 0),
  });
  const createLengthColumn = (title, getMeters) => ({
    title,
    unit: "cm",
    value: (row) => (getMeters(row) ?? null) && 100 * getMeters(row),
    text: (length) => `${length.toFixed(length < 10 ? 1 : 0)} cm`,
  });

  return {
    MIN_REFERENCE_COUNT,
    UNCLASSIFIED,
    measureAll,
    getSpans,
    getSourceName,
    createReferenceLookup,
    classifyPace,
    addSource,
    createTimeColumn,
    createLengthColumn,
  };
})();
