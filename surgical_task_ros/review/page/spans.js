// Operations on lists of spans. A span is an immutable {start, end, task, author}, in seconds.
// It may have `attributes`: [title, text] pairs from the other columns of its label file.
"use strict";

const UNLABELED = "?";
const MIN_SPAN_S = 0.2;
const TOLERANCE_S = 1e-3;

// A span's author. An accepted span is a prediction that "Corrected" covers, but that nobody edited.
const MANUAL = "manual";
const ACCEPTED = "accepted";
const MODEL = "model";

// A predicted span may have these two values. Browsers persist spans, so the keys are fixed.
const getUncertainty = (span) => span.doubt; // (1 - confidence) * sqrt(duration)
const withUncertainty = (span, uncertainty) => ({ ...span, doubt: uncertainty });
const getConfidence = (span) => span.certainty; // Only if it is calibrated.

const toSpans = (rows) => rows.map(([start, end, task]) => ({ start, end, task }));
const isTask = (span) => span.task !== UNLABELED;
const isPredicted = (span) => span.author === MODEL;
const isOverlapping = (a, b) => Math.min(a.end, b.end) - Math.max(a.start, b.start) >= TOLERANCE_S;
const getDuration = (span) => span.end - span.start;
const containsTime = (span, time) => span.start <= time && time < span.end;
const getSpanKey = ({ start, end, task }) => `${start.toFixed(3)} ${end.toFixed(3)} ${task}`;

// Returns the span as a manual one, which suggestions never change.
const asManual = ({ start, end, task, attributes }) => ({
  start,
  end,
  task,
  author: MANUAL,
  ...(attributes && { attributes }),
});

// Returns the parts of `spans` that lie outside all `others`.
function subtractSpans(spans, others) {
  const subtractOne = (span, { start, end }) =>
    end <= span.start || start >= span.end
      ? [span]
      : [
          { ...span, end: start },
          { ...span, start: end },
        ].filter((part) => getDuration(part) >= TOLERANCE_S);
  return spans.flatMap((span) =>
    others.reduce((parts, other) => parts.flatMap((part) => subtractOne(part, other)), [span]),
  );
}

// Sorts the spans, drops empty ones, and removes labeled time from the unlabeled ones.
function normalizeSpans(spans) {
  const labeled = spans.filter((span) => isTask(span) && getDuration(span) >= TOLERANCE_S);
  const unlabeled = spans.filter((span) => !isTask(span));
  return d3.sort([...labeled, ...subtractSpans(unlabeled, labeled)], (span) => span.start);
}

// Joins each span to its predecessor, where they touch and `shouldJoin`. The result is manual if
// either part is.
function joinAdjacent(spans, shouldJoin) {
  const result = [];
  for (const span of spans) {
    const last = result.at(-1);
    if (last && Math.abs(span.start - last.end) < TOLERANCE_S && shouldJoin(last, span))
      result[result.length - 1] = {
        ...(last.author === MANUAL ? last : span),
        start: last.start,
        end: span.end,
      };
    else result.push(span);
  }
  return result;
}

// Returns the spans on both sides of each interval of `previous` that `spans` leave uncovered.
function findGapNeighbors(spans, previous) {
  return subtractSpans(previous, spans).map((gap) =>
    [
      d3.greatest(spans, (span) => (span.start < gap.start ? span.end : NaN)),
      spans.find((span) => span.start > gap.start),
    ].filter(Boolean),
  );
}

// Returns {spans, lanes, count}, where `lanes` maps overlapping spans to different lanes.
function assignLanes(spans) {
  const ends = [];
  const spanLanes = spans.map((span) => {
    let lane = isTask(span) ? ends.findIndex((end) => end <= span.start + TOLERANCE_S) : 0;
    if (lane < 0) lane = ends.length;
    if (isTask(span)) ends[lane] = span.end;
    return [span, lane];
  });
  return { spans, lanes: new Map(spanLanes), count: Math.max(1, ends.length) };
}

// Moves `span` to new times, and returns [all spans, the moved span]. Unless `isIsolated`, adjacent
// spans in its lane stay adjacent, and those that it overlaps are trimmed. A remainder shorter than
// `minDuration` is absorbed.
function moveSpan(
  spans,
  span,
  { start, end },
  { isIsolated = false, minDuration = MIN_SPAN_S } = {},
) {
  const others = spans.filter((other) => other !== span);
  const { lanes } = assignLanes(spans);
  const isInLane = (other) => isTask(other) && lanes.get(other) === lanes.get(span);
  const laneSpans = isIsolated ? [] : others.filter(isInLane);
  const before = new Set(laneSpans.filter((other) => other.end < span.start + TOLERANCE_S));
  const after = new Set(laneSpans.filter((other) => other.start > span.end - TOLERANCE_S));
  const changed = asManual({
    ...span,
    start:
      [...before].find((s) => containsTime(s, start) && start - s.start < minDuration)?.start ??
      start,
    end:
      [...after].findLast((s) => containsTime(s, end - TOLERANCE_S) && s.end - end < minDuration)
        ?.end ?? end,
  });
  const isTouching = (other) =>
    Math.min(Math.abs(other.end - span.start), Math.abs(other.start - span.end)) < TOLERANCE_S;
  const adjusted = others.map((other) => {
    if (before.has(other) && (isTouching(other) || other.end > changed.start))
      return { ...other, end: changed.start };
    if (after.has(other) && (isTouching(other) || other.start < changed.end))
      return { ...other, start: changed.end };
    return other;
  });
  const remaining = [...adjusted.filter((other) => getDuration(other) > 0), changed];
  // Vacated time becomes "no task" only where it bordered on that, or on an adjacent task span.
  const staysUnlabeled = (vacated) => {
    const probeTime =
      vacated.start < changed.start ? span.start - TOLERANCE_S : span.end + TOLERANCE_S;
    return others.some(
      (other) => containsTime(other, probeTime) && !(isTask(other) && isTouching(other)),
    );
  };
  // Otherwise it extends the adjacent unlabeled span, and takes its author.
  const inheritAuthor = (vacated) => {
    const isAdjacent = ({ start, end }) =>
      start < vacated.end + TOLERANCE_S && end > vacated.start - TOLERANCE_S;
    const adjacent = others.find((other) => !isTask(other) && isAdjacent(other));
    return { ...vacated, author: (adjacent ?? vacated).author };
  };
  const vacatedSpans = subtractSpans(
    [{ ...span, task: UNLABELED, attributes: undefined }],
    remaining,
  )
    .filter(staysUnlabeled)
    .map(inheritAuthor);
  const areBothUnlabeled = (a, b) => !isTask(a) && !isTask(b) && a.author === b.author;
  return [joinAdjacent(normalizeSpans([...remaining, ...vacatedSpans]), areBothUnlabeled), changed];
}

// Returns the intervals in which neither list changes, as {start, end, first, second}, where
// `first` and `second` are each list's active tasks.
function alignSpans(firstSpans, secondSpans, duration) {
  const lists = { first: firstSpans, second: secondSpans };
  const changes = Object.entries(lists).flatMap(([side, spans]) =>
    spans.flatMap((span) => [span.start, span.end].map((time) => ({ time, side, span }))),
  );
  const activeSpans = { first: new Set(), second: new Set() };
  const getTasks = (side) => [...activeSpans[side]].map((span) => span.task);
  const intervals = [];
  let start = 0;
  for (const { time, side, span } of d3.sort([...changes, { time: duration }], (c) => c.time)) {
    if (time > start)
      intervals.push({ start, end: time, first: getTasks("first"), second: getTasks("second") });
    start = time;
    if (span && !activeSpans[side].delete(span)) activeSpans[side].add(span);
  }
  return intervals;
}

// Returns [first task, second task, overlap in seconds] rows, summed over the pairs of span lists.
function computeTaskOverlaps(pairsOfLists) {
  const pairs = pairsOfLists
    .flatMap(([first, second]) => alignSpans(first, second, 0))
    .flatMap((s) => d3.cross(s.first, s.second, (a, b) => ({ a, b, seconds: getDuration(s) })));
  const sumSeconds = (group) => d3.sum(group, (pair) => pair.seconds);
  return d3.flatRollup(
    pairs,
    sumSeconds,
    (pair) => pair.a,
    (pair) => pair.b,
  );
}
