// The selected span, and every edit of the current recording.
"use strict";

const editor = (() => {
  const NEW_SPAN_S = 3;
  let selected = null;
  let pendingSpans = null; // Uncommitted spans, during a drag or until a new span is named.

  const getSpans = () => store.getSpans(player.index);
  const getPlayheadTime = () => +player.time.toFixed(3);
  const findSpansAt = (time) => getSpans().filter((span) => containsTime(span, time));

  function setSelection(span, newPendingSpans = null) {
    selected = span ?? null;
    pendingSpans = newPendingSpans;
    events.call("selection");
  }

  function commitSpans(next, newSelection) {
    selected = newSelection ?? null;
    pendingSpans = null;
    store.setSpans(player.index, next, playlist.isQueueActive());
  }

  function focusNameInput() {
    if (selected) document.querySelector("#label").select();
  }

  function insertSpan(start, end) {
    const span = asManual({ start: Math.min(start, end), end: Math.max(start, end), task: "" });
    return [normalizeSpans([...getSpans(), span]), span];
  }

  // A predicted span takes the point's task at once, up to halfway to any other point in it.
  function splitAroundPoint(span, time, task, points) {
    if (!containsTime(span, time) || span.task === task) return [span];
    if (!isTask(span)) return [{ ...span, author: MODEL }];
    const others = points
      .map(([pointTime]) => pointTime)
      .filter((pointTime) => containsTime(span, pointTime));
    const getMidpoint = (pointTime) =>
      pointTime === undefined ? undefined : +((pointTime + time) / 2).toFixed(3);
    const start = getMidpoint(others.findLast((pointTime) => pointTime < time)) ?? span.start;
    const end = getMidpoint(others.find((pointTime) => pointTime > time)) ?? span.end;
    const relabeled = { start, end, task, author: MODEL };
    return [...subtractSpans([span], [relabeled]), relabeled];
  }

  events.on("recording.editor", () => setSelection(null));
  events.on("labels.editor", () => {
    if (!pendingSpans)
      setSelection(
        selected && getSpans().find((span) => getSpanKey(span) === getSpanKey(selected)),
      );
  });

  return {
    findSpansAt,
    insertSpan,
    commitSpans,
    focusNameInput,
    setSelection,
    get selected() {
      return selected;
    },
    getVisibleSpans: () => pendingSpans ?? getSpans(),
    // Whether replacing the spans by `next` would disturb a drag, pending spans or the selection.
    conflictsWith: (next) =>
      dragging.isActive() ||
      pendingSpans !== null ||
      (selected !== null && !next.some((span) => getSpanKey(span) === getSpanKey(selected))),
    select: (span) => setSelection(span),
    discardPending: () => setSelection(pendingSpans ? null : selected),
    relabel(task) {
      if (!selected || !task || (task === selected.task && !playlist.isQueueActive())) return;
      const changed = asManual({ ...selected, task });
      const others = getSpans().filter((span) => span !== selected);
      // A new "?" span replaces the spans that it overlaps, which would otherwise hide it.
      const remaining =
        pendingSpans && !isTask(changed) ? subtractSpans(others, [changed]) : others;
      commitSpans([...remaining, changed], changed);
    },
    remove() {
      if (selected && !pendingSpans) commitSpans(getSpans().filter((span) => span !== selected));
    },
    add() {
      const start = getPlayheadTime();
      const next = getSpans().find((span) => isTask(span) && span.start >= start + MIN_SPAN_S);
      const end = Math.min(next?.start ?? Infinity, start + NEW_SPAN_S, player.recording.duration);
      if (end - start < MIN_SPAN_S) return showNotice("There is no room for a span here.");
      const [newPendingSpans, span] = insertSpan(start, +end.toFixed(3));
      setSelection(span, newPendingSpans);
      focusNameInput();
    },
    split() {
      const time = getPlayheadTime();
      const span = findSpansAt(time).includes(selected) ? selected : findSpansAt(time).at(-1);
      if (!span || Math.min(time - span.start, span.end - time) < MIN_SPAN_S) return;
      // In the review queue, a split does not confirm either half.
      const withAuthor = playlist.isQueueActive() ? (half) => half : asManual;
      const [first, second] = [
        withAuthor({ ...span, end: time }),
        withAuthor({ ...span, start: time }),
      ];
      commitSpans([...getSpans().filter((other) => other !== span), first, second], second);
    },
    moveEdgeToPlayhead(edge) {
      if (!selected || !isTask(selected) || selected[edge] === getPlayheadTime()) return;
      const times = { ...selected, [edge]: getPlayheadTime() };
      if (getDuration(times) < MIN_SPAN_S) return showNotice("That would make the span too short.");
      commitSpans(...moveSpan(getSpans(), selected, times));
    },
    selectAdjacent(direction) {
      const position = getSpans().indexOf(selected ?? findSpansAt(player.time)[0]);
      const span = getSpans()[Math.max(0, position + (selected ? direction : 0))];
      if (!span) return;
      setSelection(span);
      player.seek(span.start);
    },
    // Adds a point label: `task` is active at the playhead. The model infers the boundaries.
    addPoint(task) {
      const [entry, time] = [store.getEntry(player.index), getPlayheadTime()];
      if (entry.clipTasks.length)
        return showNotice(
          "This clip has clip-level labels, so it cannot have points. Draw spans instead.",
        );
      if (findSpansAt(time).some((span) => !isPredicted(span) && isTask(span)))
        return showNotice("This span has a manual label. To change it, pause and select it.");
      const others = entry.points.filter(([pointTime]) => Math.abs(pointTime - time) >= MIN_SPAN_S);
      const points = d3.sort([...others, [time, task]], ([pointTime]) => pointTime);
      const canJoin = (a, b) => a.task === b.task && isPredicted(a) && isPredicted(b);
      const gaps = subtractSpans([{ start: 0, end: player.recording.duration }], entry.spans)
        .filter((gap) => containsTime(gap, time))
        .map((gap) => ({ ...gap, task: UNLABELED }));
      const next = [...entry.spans, ...gaps].flatMap((span) =>
        splitAroundPoint(span, time, task, others),
      );
      setSelection(null);
      const relabeled = {
        ...entry,
        spans: joinAdjacent(normalizeSpans(next), canJoin),
        points,
        byModel: false,
      };
      store.commit(new Map([[player.index, relabeled]]));
    },
    removePoint(point) {
      const entry = store.getEntry(player.index);
      const points = entry.points.filter((other) => other !== point);
      store.commit(new Map([[player.index, { ...entry, points }]]));
    },
  };
})();
