// Mouse input on the timeline: seeking, selecting, moving spans and edges, and drawing new spans.
"use strict";

const dragging = (() => {
  const DRAG_THRESHOLD_PX = 8; // A shorter drag is a click.
  const SNAP_PX = 6;
  const { svg } = timeline;
  let dragState = null;
  let clickedSpan = null;

  // Returns the offset from any of `times` to the nearest snap target, or 0 if that is too far.
  function getSnapOffset(times) {
    const offsets = d3.cross(dragState.snapTargets, times, (target, time) => target - time);
    const nearest = d3.least(offsets, (offset) => Math.abs(offset));
    return Math.abs(nearest) <= timeline.pixelsToSeconds(SNAP_PX) ? nearest : 0;
  }

  const roundTime = (time) => +time.toFixed(3);
  const snapTime = (time) => roundTime(time + getSnapOffset([time]));
  const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

  // Returns [the resulting spans, the changed span, the time to seek to].
  function computeDragResult(time, isIsolated) {
    const { span, part } = dragState;
    if (part === "new")
      return [...editor.insertSpan(snapTime(dragState.time), snapTime(time)), snapTime(time)];
    const { duration } = player.recording;
    let shift = time - dragState.time;
    shift += getSnapOffset(
      (part === "body" ? [span.start, span.end] : [span[part]]).map((t) => t + shift),
    );
    const maxShrink = Math.max(0, getDuration(span) - MIN_SPAN_S);
    shift = clamp(shift, part === "end" ? -maxShrink : -span.start, Infinity);
    shift = clamp(
      shift,
      -Infinity,
      part === "start" ? maxShrink : Math.max(0, duration - span.end),
    );
    const times = {
      start: part === "end" ? span.start : roundTime(span.start + shift),
      end: part === "start" ? span.end : roundTime(span.end + shift),
    };
    const minDuration = Math.max(MIN_SPAN_S, timeline.pixelsToSeconds(SNAP_PX));
    const [spans, changed] = moveSpan(store.getSpans(player.index), span, times, {
      isIsolated,
      minDuration,
    });
    return [spans, changed, part === "end" ? changed.end : changed.start];
  }

  function getDragPart(target, span) {
    if (target.matches(".empty-lane") || (span && !isTask(span))) return "new";
    return span ? (target.dataset.part ?? "body") : "ruler";
  }

  function onDragStart({ sourceEvent }) {
    const { target, clientX } = sourceEvent;
    const span = target.closest(".span")?.__data__;
    const part = getDragPart(target, span);
    document.activeElement.blur();
    const { spans, revision } = store.getEntry(player.index);
    const others = [...spans, ...toSpans(player.recording.truth ?? [])];
    const edges = others.flatMap((other) => [other.start, other.end]);
    const snapTargets = [0, player.recording.duration, player.time, ...edges];
    clickedSpan = spans.includes(span) ? span : null;
    dragState = {
      span: clickedSpan,
      part,
      snapTargets,
      revision,
      clientX,
      time: timeline.getPointerTime(sourceEvent),
    };
    if (part !== "new" && !clickedSpan) dragState.part = "ruler";
    if (dragState.part === "ruler") player.seek(dragState.time);
  }

  function onDrag({ sourceEvent }) {
    if (!dragState) return;
    const time = timeline.getPointerTime(sourceEvent);
    if (dragState.part === "ruler") return player.seek(time);
    if (!dragState.result && Math.abs(sourceEvent.clientX - dragState.clientX) < DRAG_THRESHOLD_PX)
      return;
    const [spans, changed, seekTime] = computeDragResult(time, sourceEvent.altKey);
    dragState.result = [spans, changed];
    player.play(false);
    player.seek(seekTime);
    editor.setSelection(changed, spans);
  }

  function onDragEnd() {
    if (!dragState) return;
    const { span, part, time, result } = dragState;
    dragState = null;
    if (part === "ruler") return;
    if (!result) player.seek(time);
    const changed = result?.[1];
    const isClick =
      part === "new"
        ? !changed || getDuration(changed) < MIN_SPAN_S
        : !changed || getSpanKey(changed) === getSpanKey(span);
    if (isClick) editor.select(span);
    else if (part === "new") editor.focusNameInput();
    else editor.commitSpans(...result);
  }

  function cancel() {
    dragState = null;
    editor.discardPending();
  }

  // One behavior on the svg serves all spans, because their elements are redrawn while dragging.
  const behavior = d3.drag().clickDistance(DRAG_THRESHOLD_PX);
  behavior.filter((event) => !event.button && event.target !== svg.node());
  svg
    .call(behavior.on("start", onDragStart).on("drag", onDrag).on("end", onDragEnd))
    .call(timeline.zoom)
    .on("dblclick.zoom", null)
    .on("dblclick", () => clickedSpan && editor.split())
    .on(
      "click",
      (event) => event.target === svg.node() && player.seek(timeline.getPointerTime(event)),
    );
  events.on("labels.dragging", () => {
    if (dragState && dragState.revision !== store.getEntry(player.index).revision) cancel();
  });

  return { cancel, isActive: () => dragState !== null };
})();
