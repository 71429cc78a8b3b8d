// Buttons, keyboard shortcuts and tabs, and the page's initialization.
"use strict";

const backend = DATA.isServed ? createServerBackend() : createBrowserBackend();
const TABS = {
  review: timeline.draw,
  procedure: drawProcedure,
  surgeons: drawSurgeons,
  groups: drawGroups,
  evaluation: evaluation.draw,
};
let currentTab = "review";

function showTab(name) {
  currentTab = name;
  for (const tabName of Object.keys(TABS)) {
    d3.select(`[data-tab=${tabName}]`).attr("aria-pressed", tabName === name);
    d3.select(`main#${tabName}`).property("hidden", tabName !== name);
  }
  if (name !== "review") player.play(false);
  TABS[name]();
}

function cancel() {
  if (dragging.isActive()) return dragging.cancel();
  playlist.close();
  editor.select(null);
  showNotice("");
}

// During playback, a task's key adds a point label. In the queue it always relabels.
function handleTaskKey(task) {
  if (editor.selected && (!player.isPlaying || playlist.isQueueActive())) editor.relabel(task);
  else editor.addPoint(task);
}

const actions = {
  play: () => player.play(!player.isPlaying),
  add: editor.add,
  split: editor.split,
  delete: editor.remove,
  undo: store.undo,
  redo: store.redo,
  discard: () => backend.discard(),
  restore: () => backend.restore(),
  load: () => document.querySelector("#file").click(),
  export: labelFiles.export,
  "find-similar": similar.start,
  queue: playlist.startQueue,
  "confirm-span": playlist.confirm,
  next: playlist.advance,
  "close-playlist": playlist.close,
  coarser: () => hierarchy.changeLevel(-1),
  finer: () => hierarchy.changeLevel(1),
  "zoom-in": () => timeline.zoomBy(2),
  "zoom-out": () => timeline.zoomBy(0.5),
};
const actionsByKey = new Map(
  Object.entries({
    " ": actions.play,
    n: actions.add,
    s: actions.split,
    f: actions["find-similar"],
    q: actions.next,
    y: actions["confirm-span"],
    delete: actions.delete,
    backspace: actions.delete,
    "+": actions["zoom-in"],
    "=": actions["zoom-in"],
    "-": actions["zoom-out"],
    enter: editor.focusNameInput,
    arrowleft: (event) => player.seek(player.time - (event.shiftKey ? 1 : 0.1)),
    arrowright: (event) => player.seek(player.time + (event.shiftKey ? 1 : 0.1)),
    arrowup: () => editor.selectAdjacent(-1),
    arrowdown: () => editor.selectAdjacent(1),
    "[": () => editor.moveEdgeToPlayhead("start"),
    "]": () => editor.moveEdgeToPlayhead("end"),
    j: () => panels.openAdjacent(1),
    k: () => panels.openAdjacent(-1),
    escape: cancel,
  }),
);

// Other keys act once per press: a held Y would confirm spans before they have played.
const REPEATABLE_KEYS = new Set("arrowleft arrowright arrowup arrowdown + = - j k".split(" "));

function findAction(event, key) {
  if ((event.ctrlKey || event.metaKey) && !event.altKey)
    return { z: event.shiftKey ? actions.redo : actions.undo, y: actions.redo }[key];
  if (currentTab !== "review") return null;
  if (event.repeat && !REPEATABLE_KEYS.has(key)) return actionsByKey.has(key) ? () => {} : null;
  const task = tasks.findByShortcut(key);
  return task ? () => handleTaskKey(task) : actionsByKey.get(key);
}

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const { target } = event;
  if (similar.isOpen()) return;
  if (target.matches("input")) {
    if (event.isComposing) return;
    if (key === "escape") target.value = target.dataset.original ?? "";
    if (key === "escape" || key === "enter") target.blur();
    return;
  }
  if (target.matches("button") && (key === " " || key === "enter")) {
    if (event.repeat) event.preventDefault();
    return;
  }
  const action = findAction(event, key);
  if (!action || (dragging.isActive() && key !== "escape")) return;
  event.preventDefault();
  action(event);
});
// After a click, Space must play and not press that button again.
addEventListener("mouseup", (event) => event.target.closest?.("button")?.blur());
addEventListener("beforeunload", (event) => backend.hasUnsavedEdits && event.preventDefault());

for (const [id, action] of Object.entries(actions)) d3.select(`#${id}`).on("click", () => action());
d3.selectAll("nav button").on("click", ({ target }) => showTab(target.dataset.tab));
d3.select("#notice-close").on("click", () => showNotice(""));
d3.select("#label").on("blur", ({ target }) => {
  if (target.value !== target.dataset.original) editor.relabel(tasks.resolveName(target.value));
  editor.discardPending();
});
d3.select("#new-task").on("blur", ({ target }) => {
  if (target.value) tasks.add(target.value);
  target.value = "";
});
d3.select("#corrected input").on("change", ({ target }) => {
  store.setCorrected(player.index, target.checked);
  target.blur();
});
d3.select("#file").on("change", async ({ target }) => {
  await labelFiles.load(target.files[0]);
  target.value = "";
});

function drawStatus() {
  d3.select("#save-status").classed("warning", backend.hasWarning).text(backend.status);
  d3.select("#undo").property("disabled", !store.canUndo());
  d3.select("#redo").property("disabled", !store.canRedo());
  d3.select("#discard")
    .property("hidden", DATA.isServed)
    .property("disabled", !backend.canDiscard());
  d3.select("#restore").property("hidden", !backend.canRestore());
  d3.select("#corrected input").property("checked", store.isCorrected(player.index));
}

// Returns [task, text] for the true, the most probable and the next tasks at the playhead.
function buildReadout() {
  const { rate, probabilities = [], forecast } = curves.get(player.index) ?? {};
  const step = Math.floor(player.time * rate);
  const [nextIndex, remaining] = forecast?.subarray(2 * step, 2 * step + 2) ?? [];
  const next = probabilities[nextIndex]?.name;
  const delay = remaining >= 0 ? ` in ${formatTime(remaining)}` : "";
  const taskProbabilities = probabilities.map(({ name, values }) => [
    name,
    (values[step] ?? 0) / 255,
  ]);
  const topTasks = d3.sort(taskProbabilities, ([, probability]) => -probability).slice(0, 3);
  const truth = toSpans(player.recording.truth ?? []).filter((span) =>
    containsTime(span, player.time),
  );
  return [
    ...truth.filter(isTask).map(({ task }) => [task, `True: ${task}`]),
    ...topTasks
      .filter(([, probability]) => probability >= 0.01)
      .map(([task, probability]) => [task, `${formatPercent(probability)} ${task}`]),
    ...(next === undefined ? [] : [[next, `Next${delay}: ${next}`]]),
  ];
}

function drawTime() {
  d3.select("#play").text(player.isPlaying ? "Pause" : "Play");
  d3.select("#clock").text(`${formatTime(player.time)} / ${formatTime(player.recording.duration)}`);
  const activeSpans = editor
    .getVisibleSpans()
    .filter((span) => isTask(span) && span.task && containsTime(span, player.time));
  const captions = d3.select("#caption").selectAll("span").data(activeSpans).join("span");
  captions.style("background", ({ task }) => tasks.getColor(task)).text(({ task }) => task);
  const lines = d3.select("#readout").selectAll("div").data(buildReadout()).join("div");
  lines.style("border-color", ([task]) => tasks.getColor(task)).text(([, text]) => text);
}

function drawSelection() {
  const field = document.querySelector("#label");
  field.dataset.original = editor.selected?.task ?? "";
  if (field !== document.activeElement) field.value = field.dataset.original;
  field.placeholder = editor.selected ? "type its name" : "none selected";
  d3.selectAll("#label, #delete").property("disabled", !editor.selected);
}

// Many recordings' curves may arrive at once, and a report is drawn once for them all.
let redrawTimer = 0;
function refreshReport() {
  clearTimeout(redrawTimer);
  redrawTimer = setTimeout(
    () => ["procedure", "surgeons"].includes(currentTab) && TABS[currentTab](),
    30,
  );
}

events.on("status.controls labels.status recording.status", drawStatus);
events.on("time.controls labels.time media.time", drawTime);
events.on("selection.controls", drawSelection);
events.on("labels.report media.report recording.report", refreshReport);
events.on("labels.queue selection.queue", () =>
  d3.select("#queue").property("disabled", !playlist.hasQueuedSpans()),
);
events.on(
  "recording.tab",
  () => ["surgeons", "groups", "evaluation"].includes(currentTab) && showTab("review"),
);

d3.select("[data-tab=evaluation]").property("hidden", !evaluation.isAvailable);
d3.select("[data-tab=groups]").property("hidden", !DATA.groups);
const surgeonCount = new Set(DATA.recordings.map((recording) => recording.surgeon).filter(Boolean))
  .size;
d3.select("[data-tab=surgeons]").property("hidden", surgeonCount < 2);
taskSettings.load(backend.readTaskSettings());
backend.start();
events.call("labels");
player.open(panels.firstIndex);
timeline.observeResize();
if (DATA.scores) showTab("evaluation");
if (DATA.groups) showTab("groups");
