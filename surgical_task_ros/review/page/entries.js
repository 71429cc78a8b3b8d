// One recording's labels: an immutable entry {spans, points, clipTasks, byModel}.
//
// Each span has its own author. `byModel` means that the whole entry is a prediction, which also
// gives the author of points, of clip tasks and of an entry with no rows.
"use strict";

const listTasks = ({ spans, points, clipTasks }) => [
  ...spans.map((span) => span.task),
  ...points.map(([, task]) => task),
  ...clipTasks,
];

const isCorrected = (entry) => !entry.byModel && !entry.spans.some(isPredicted);

// Matches the label file reader: if there are only spans, their authors determine `byModel`.
function deriveByModel(entry) {
  const hasOnlySpans = entry.spans.length && !entry.points.length && !entry.clipTasks.length;
  return hasOnlySpans ? { ...entry, byModel: entry.spans.every(isPredicted) } : entry;
}

// Removes the points that a non-predicted span covers. That span becomes manual, as the point was.
function absorbPoints(entry) {
  const isCovering = (span, [time]) =>
    !isPredicted(span) && isTask(span) && containsTime(span, time);
  const hasPoint = (span) => entry.points.some((point) => isCovering(span, point));
  return {
    ...entry,
    spans: entry.spans.map((span) => (hasPoint(span) ? asManual(span) : span)),
    points: entry.points.filter((point) => !entry.spans.some((span) => isCovering(span, point))),
  };
}

function acceptPredictions(entry) {
  const spans = entry.spans.map((span) =>
    isPredicted(span) ? { ...span, author: ACCEPTED } : span,
  );
  return absorbPoints({ ...entry, spans, byModel: false });
}

function renameTask(entry, from, to) {
  const rename = (task) => (task === from ? to : task);
  // Removes only the boundaries between the two tasks. A split within either one is intentional.
  const isMerged = (a, b) =>
    a.task !== b.task && rename(a.task) === rename(b.task) && isPredicted(a) === isPredicted(b);
  return {
    ...entry,
    spans: normalizeSpans(
      joinAdjacent(entry.spans, isMerged).map((span) => ({ ...span, task: rename(span.task) })),
    ),
    points: entry.points
      .map(([time, task]) => [time, rename(task)])
      .filter(([, task]) => task !== UNLABELED),
    clipTasks: [...new Set(entry.clipTasks.map(rename))].filter((task) => task !== UNLABELED),
  };
}
