// Plays intervals one after another: the queue of low-confidence spans, or those behind a score.
"use strict";

const playlist = (() => {
  const PRE_ROLL_S = 0.5;
  const bar = d3.select("#playlist");
  const skipped = [];
  let state = null; // {title, items, position}, or {isQueue: true}.

  function playItem({ index, span }) {
    showTab("review");
    if (index !== player.index) player.open(index);
    player.seek(span.start - PRE_ROLL_S);
    player.play(true, span.end);
  }

  function listQueuedSpans() {
    const isSkipped = (index, span) =>
      skipped.some((point) => point.index === index && containsTime(span, point.time));
    return DATA.recordings.flatMap((_, index) =>
      store
        .getSpans(index)
        .filter(
          (span) =>
            isPredicted(span) &&
            isTask(span) &&
            getUncertainty(span) !== undefined &&
            !isSkipped(index, span),
        )
        .map((span) => ({ index, span })),
    );
  }

  function advanceQueue() {
    const span = editor.selected;
    if (state?.isQueue && span && isPredicted(span))
      skipped.push({ index: player.index, time: (span.start + span.end) / 2 });
    editor.select(null);
    backend.applySuggestions();
    const item = d3.greatest(listQueuedSpans(), ({ span }) => getUncertainty(span));
    state = item ? { isQueue: true } : null;
    if (!item) {
      const skippedCount = skipped.splice(0).length;
      return showNotice(
        skippedCount
          ? "End of the queue. Start it again for the spans that you skipped."
          : "No low-confidence span is left.",
      );
    }
    playItem(item);
    editor.select(item.span);
  }

  function advance() {
    if (state?.items)
      playItem(state.items[(state.position = (state.position + 1) % state.items.length)]);
    else advanceQueue();
    draw();
  }

  function draw() {
    const span = editor.selected;
    const description = span?.task ? describeSpan(span) : "Select a span, or press Next";
    bar.property("hidden", !state);
    bar.select("#confirm-span").property("hidden", !state?.isQueue);
    bar
      .select("output")
      .text(
        state?.items
          ? `${state.title}: ${state.position + 1} of ${state.items.length}`
          : description,
      );
  }

  function close() {
    if (state?.isQueue) editor.select(null);
    state = null;
    draw();
  }

  events.on("selection.playlist", draw);
  return {
    advance,
    close,
    isQueueActive: () => Boolean(state?.isQueue),
    hasQueuedSpans: () => listQueuedSpans().length > 0,
    startQueue() {
      state = null;
      advance();
    },
    confirm() {
      if (!state?.isQueue) return;
      if (editor.selected && isPredicted(editor.selected)) editor.relabel(editor.selected.task);
      advance();
    },
    // `items` are {index, span}. The longest play first.
    start(title, items) {
      if (!items.length) return showNotice(`${title}: no matching intervals.`);
      state = { title, items: d3.sort(items, ({ span }) => -getDuration(span)), position: -1 };
      advance();
    },
  };
})();
