// Find similar: the matches of the selected span, which can be accepted as its task in one edit.
"use strict";

const similar = (() => {
  const dialog = d3.select("#similar");
  let request = null; // {id, index, span} of the search that is shown.
  let requestCount = 0;
  let grid = null;

  const getCheckedClips = () => dialog.selectAll(".matches input:checked").data();

  function getVideo({ index }) {
    const { hasVideo, preview } = DATA.recordings[index];
    if (hasVideo && !preview) backend.requestPreview(index, false);
    return preview && { url: preview, startTime: 0 };
  }

  function getCurves({ index, start, end }) {
    const { rate, kinematics = [] } = curves.get(index) ?? {};
    return kinematics.map(({ name, values }) => ({
      name,
      values: Array.from(values.subarray(start * rate, end * rate + 1), (value) => value / 255),
    }));
  }

  // Returns the entry with `clips` as manual spans. They replace predictions and unlabeled time,
  // and overlap the manual spans of other tasks, which stay.
  function addSpans(entry, clips, task) {
    const isReplaceable = (span) => span.author !== MANUAL || !isTask(span);
    const sameTask = entry.spans.filter((span) => !isReplaceable(span) && span.task === task);
    const added = clips
      .filter((clip) => !sameTask.some((span) => isOverlapping(span, clip)))
      .map(({ start, end }) => asManual({ start, end, task }));
    const kept = entry.spans.flatMap((span) =>
      isReplaceable(span) ? subtractSpans([span], added) : [span],
    );
    const spans = normalizeSpans([...kept, ...added]);
    return added.length ? absorbPoints({ ...entry, spans, byModel: false }) : null;
  }

  function accept() {
    const entries = d3
      .groups(getCheckedClips(), (clip) => clip.index)
      .map(([index, clips]) => [index, addSpans(store.getEntry(index), clips, request.span.task)]);
    store.commit(new Map(entries.filter(([, entry]) => entry)));
    dialog.node().close();
  }

  function drawButtons() {
    const count = getCheckedClips().length;
    d3.select("#similar-accept")
      .property("disabled", !count)
      .text(`Accept ${count} as ${request.span.task}`);
    d3.select("#similar-all").property("disabled", !grid);
  }

  function describeLabels({ index, ...clip }) {
    const overlapping = store
      .getSpans(index)
      .filter((span) => span.author === MANUAL && isTask(span) && isOverlapping(span, clip));
    const names = [...new Set(overlapping.map((span) => span.task))];
    return names.length ? `overlaps the manual ${names.join(", ")}` : "";
  }

  function receive({ id, matches, error }) {
    if (id !== request?.id) return;
    dialog.select("output").text(error ?? (matches.length ? "" : "No match was found."));
    if (error) return;
    const { index, span } = request;
    const clips = [{ index, start: span.start, end: span.end }, ...matches].map((clip) => ({
      ...clip,
      name: DATA.recordings[clip.index].name,
    }));
    grid = createMatchGrid(dialog, clips, { getVideo, getCurves });
    const captions = grid.captions.filter((_, rank) => rank > 0);
    captions.insert("input", "b").attr("type", "checkbox").on("change", drawButtons);
    captions.append("small").attr("class", "warning").text(describeLabels);
    drawButtons();
  }

  const canStart = () => Boolean(editor.selected?.task) && isTask(editor.selected);

  function start() {
    if (!DATA.isServed || !canStart()) return;
    if (!backend.canSave) return showNotice(backend.status);
    player.play(false);
    request = { id: ++requestCount, index: player.index, span: editor.selected };
    dialog.select("output").text("Searching…");
    dialog.selectAll(".matches, .transport").text("");
    drawButtons();
    dialog.node().showModal();
    backend.requestMatches(request);
  }

  dialog.on("close", () => {
    grid?.close();
    grid = request = null;
  });
  d3.select("#similar-close").on("click", () => dialog.node().close());
  d3.select("#similar-accept").on("click", accept);
  d3.select("#similar-all").on("click", () => {
    dialog.selectAll(".matches input").property("checked", true);
    drawButtons();
  });
  d3.select("#find-similar").property("hidden", !DATA.isServed);
  events.on("selection.similar", () =>
    d3.select("#find-similar").property("disabled", !canStart()),
  );
  events.on("media.similar", () => grid?.refresh());

  return { start, receive, isOpen: () => dialog.node().open };
})();
