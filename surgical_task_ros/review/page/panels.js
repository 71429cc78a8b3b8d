// The list of recordings, and the task cards with their example spans.
"use strict";

// Returns the duration-weighted mean confidence, with manual spans counting as 1, or undefined if
// no span has one.
function computeMeanConfidence(index) {
  const spans = store
    .getSpans(index)
    .filter((span) => isTask(span) && (!isPredicted(span) || getConfidence(span) !== undefined));
  if (!spans.some(isPredicted)) return undefined;
  return (
    d3.sum(spans, (span) => getDuration(span) * (isPredicted(span) ? getConfidence(span) : 1)) /
    d3.sum(spans, getDuration)
  );
}

const panels = (() => {
  const computeMeanUncertainty = (index) =>
    d3.mean(store.getSpans(index), (span) =>
      isPredicted(span) ? getUncertainty(span) : undefined,
    ) ?? 0;
  // The order is fixed at page load, so that edits do not reorder the list.
  const sortedIndices = d3.sort(
    d3.range(DATA.recordings.length),
    (index) => computeMeanConfidence(index) ?? 1,
    (index) => -computeMeanUncertainty(index),
  );
  d3.select("#sort-order").text(
    sortedIndices.some(computeMeanUncertainty) ? "lowest confidence first" : "",
  );

  function describeState(index) {
    const { spans, byModel, revision } = store.getEntry(index);
    if (revision === null) return "loading…";
    if (store.isCorrected(index))
      return DATA.isServed || backend.isEdited(index) ? "corrected" : "";
    if (!byModel) return "partly corrected";
    if (!spans.some(isTask)) return "no labels";
    return backend.isEdited(index) ? "edited" : "";
  }

  function listDetails(index) {
    const { duration, surgeon } = DATA.recordings[index];
    const [confidence, accuracy] = [computeMeanConfidence(index), evaluation.getAccuracy(index)];
    return [
      duration && formatTime(duration, 0),
      surgeon && `surgeon ${surgeon}`,
      confidence !== undefined && `confidence ${formatPercent(confidence)}`,
      accuracy !== null && `accuracy ${formatPercent(accuracy)}`,
      describeState(index),
    ].filter(Boolean);
  }

  function drawRecordings() {
    const getName = (index) => DATA.recordings[index].name;
    d3.select("#recordings")
      .selectAll("button")
      .data(sortedIndices)
      .join((enter) => {
        const button = enter.append("button").attr("class", "recording");
        button.append("b").text(getName).attr("title", getName);
        button.append("small");
        return button.on("click", (_, index) => openRecording(index));
      })
      .attr("aria-current", (index) => index === player.index)
      .select("small")
      .text((index) =>
        listDetails(index)
          .map((detail) => detail.replaceAll(" ", "\u00a0"))
          .join(" · "),
      );
  }

  function openRecording(index) {
    playlist.close();
    player.open(index);
  }

  // Returns the most typical span if segmentation named one, then others from across the
  // recordings.
  function selectExamples(items) {
    const isTypical = ({ index, span }) =>
      DATA.typicalSpans.some(
        ([name, start]) =>
          name === DATA.recordings[index].name && Math.abs(start - span.start) < 0.01,
      );
    const spacedItems = [0.17, 0.83, 0.5].map(
      (fraction) => items[Math.floor(fraction * items.length)],
    );
    return [...new Set([items.find(isTypical), ...spacedItems].filter(Boolean))].slice(0, 3);
  }

  // Browsers limit the number of loaded videos, so each is loaded only while it is in view.
  const visibleVideos = new Set();
  const visibilityObserver = new IntersectionObserver((changes) => {
    for (const { target, isIntersecting } of changes) {
      if (isIntersecting) visibleVideos.add(target);
      else if (visibleVideos.delete(target)) d3.select(target).attr("src", null).node().load();
    }
    showExamples();
  });

  function showExamples() {
    for (const video of visibleVideos) {
      const { index, span } = video.__data__;
      const { preview } = DATA.recordings[index];
      if (!preview) backend.requestPreview(index, false);
      else if (!video.src) video.src = `${preview}#t=${((span.start + span.end) / 2).toFixed(2)}`;
    }
  }

  function appendExample(enter) {
    const formatCaption = ({ index, span }) =>
      `${formatTime(span.start, 0)} ${DATA.recordings[index].name}`;
    const hasPreview = ({ index }) =>
      DATA.recordings[index].hasVideo && !DATA.recordings[index].previewError;
    const button = enter.append("button").attr("title", formatCaption).attr("tabindex", -1);
    button.on("click", (_, { index, span }) => {
      openRecording(index);
      player.seek(span.start);
      editor.select(editor.findSpansAt(span.start).find((other) => other.task === span.task));
      player.play(true, span.end);
    });
    button.filter((example) => !hasPreview(example)).text(formatCaption);
    const videos = button.filter(hasPreview).append("video").property("muted", true);
    videos.nodes().forEach((video) => visibilityObserver.observe(video));
    return button;
  }

  function appendCard(enter) {
    const card = enter.append("div").attr("class", "task");
    card.append("kbd");
    const field = card.append("input").attr("list", "task-names").attr("aria-label", "Task name");
    field.on("blur", function (_, task) {
      const input = this.value;
      this.value = task;
      tasks.rename(task, input);
    });
    card.append("small");
    card.append("div").attr("class", "examples");
    return card;
  }

  function drawTasks() {
    const items = DATA.recordings.flatMap((_, index) =>
      store.getSpans(index).map((span) => ({ index, span })),
    );
    const byTask = d3.group(items, ({ span }) => span.task);
    const getItems = (task) => byTask.get(task) ?? [];
    const sumDurations = (task) => d3.sum(getItems(task), ({ span }) => getDuration(span));
    const cards = d3
      .select("#tasks")
      .selectAll(".task")
      .data(tasks.getListed(), function (task) {
        return this.dataset?.slot ?? tasks.getSlot(task);
      })
      .join(appendCard)
      .attr("data-slot", tasks.getSlot);
    cards.select("kbd").style("background", tasks.getColor).text(tasks.getShortcut);
    cards.select("input").each(function (task) {
      if (this !== document.activeElement) this.value = task;
      this.title = this.dataset.original = task;
    });
    cards
      .select("small")
      .text(
        (task) =>
          `${formatCount(getItems(task).length, "span")} · ${formatTime(sumDurations(task), 0)}`,
      );
    cards
      .select(".examples")
      .selectAll("button")
      .data(
        (task) => selectExamples(getItems(task)),
        ({ index, span }) => `${index} ${span.start} ${span.end}`,
      )
      .join(appendExample);
    d3.select("#task-names")
      .selectAll("option")
      .data(tasks.getListed())
      .join("option")
      .attr("value", (task) => task);
    d3.select("#hierarchy").property("hidden", !hierarchy.isAvailable());
  }

  events.on("labels.panels", () => {
    drawRecordings();
    drawTasks();
  });
  events.on("recording.panels", drawRecordings);
  events.on("media.panels", () => {
    drawRecordings();
    showExamples();
  });

  return {
    firstIndex: sortedIndices[0],
    openAdjacent: (step) =>
      openRecording(
        sortedIndices.at((sortedIndices.indexOf(player.index) + step) % sortedIndices.length),
      ),
  };
})();
