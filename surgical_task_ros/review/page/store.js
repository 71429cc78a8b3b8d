// The labels being edited, with undo and redo. A storage backend saves them and delivers external
// changes.
//
// Each recording has an entry, as in entries.js, with a `revision`. Every manual edit creates a new
// revision, and a suggestion does not.
"use strict";

const events = d3.dispatch("labels", "status", "recording", "media", "time", "selection");

const store = (() => {
  const NOT_LOADED = { spans: [], points: [], clipTasks: [], byModel: true, revision: null };
  const entries = DATA.recordings.map((recording) => recording.labels ?? NOT_LOADED);
  const undoStack = [];
  const redoStack = [];
  const withNewRevision = (entry) => ({
    ...deriveByModel(entry),
    revision: Math.random().toString(36).slice(2),
  });

  function applyEntries(next, isRename) {
    if (!backend.canSave || [...next.keys()].some((index) => entries[index] === NOT_LOADED)) {
      showNotice(backend.canSave ? "Wait until the recordings have loaded." : backend.status);
      events.call("labels");
      return null;
    }
    const changes = [...next].map(([index, after]) => ({ index, before: entries[index], after }));
    for (const { index, after } of changes) entries[index] = after;
    backend.save(changes, isRename);
    return { changes, isRename };
  }

  // `next` maps recording indices to new entries. `isRename` means that predicted spans are
  // renamed.
  function commit(next, { isRename = false, keepRevisions = false } = {}) {
    const changed = [...next].map(([index, entry]) => [
      index,
      keepRevisions ? entry : withNewRevision(entry),
    ]);
    const step = next.size && applyEntries(new Map(changed), isRename);
    if (!step) return;
    undoStack.push(step);
    redoStack.length = 0;
    events.call("labels");
  }

  // Returns the entry with one change reverted, or null if the same spans have changed since.
  function revertChange({ index, before, after }) {
    const current = entries[index];
    if (current.revision === after.revision) return before;
    const excludeSpans = (spans, others) => {
      const keys = new Set(others.map(getSpanKey));
      return spans.filter((span) => !keys.has(getSpanKey(span)));
    };
    const added = excludeSpans(after.spans, before.spans);
    const removed = excludeSpans(before.spans, after.spans);
    const changesOnlySpans = ["points", "clipTasks"].every(
      (key) => `${before[key]}` === `${after[key]}`,
    );
    if (
      !changesOnlySpans ||
      !(added.length || removed.length) ||
      excludeSpans(added, current.spans).length
    )
      return null;
    const spans = normalizeSpans([
      ...excludeSpans(current.spans, added),
      ...excludeSpans(removed, current.spans).map(asManual),
    ]);
    return withNewRevision({ ...current, spans, byModel: false });
  }

  function revertLastStep(from, to) {
    if (!from.length) return;
    const { changes, isRename } = from.at(-1);
    const next = new Map(changes.map((change) => [change.index, revertChange(change)]));
    if ([...next.values()].includes(null)) {
      from.pop();
      showNotice("Cannot revert that edit: the same labels were changed in another tab.");
    } else {
      const step = applyEntries(next, isRename);
      if (!step) return;
      from.pop();
      to.push(step);
    }
    events.call("labels");
  }

  // "No task" is manual only between two manual spans, so a new gap makes its neighbors manual.
  function markGapNeighborsManual(spans, previous) {
    const neighbors = findGapNeighbors(spans, previous).flat();
    return spans.map((span) => (neighbors.includes(span) ? asManual(span) : span));
  }

  return {
    commit,
    getEntry: (index) => entries[index],
    getSpans: (index) => entries[index].spans,
    isCorrected: (index) => isCorrected(entries[index]),
    getTasks: () => [...new Set(entries.flatMap(listTasks))].filter((task) => task !== UNLABELED),
    canUndo: () => undoStack.length > 0,
    canRedo: () => redoStack.length > 0,
    undo: () => revertLastStep(undoStack, redoStack),
    redo: () => revertLastStep(redoStack, undoStack),
    // Applies entries from storage, another tab or the model, without an undo step.
    receive(next) {
      for (const [index, entry] of next) entries[index] = entry;
      events.call("labels");
    },
    // An edit accepts the recording's other predictions, unless it is made in the review queue.
    setSpans(index, spans, isQueueEdit) {
      const edited = {
        ...entries[index],
        spans: markGapNeighborsManual(normalizeSpans(spans), entries[index].spans),
        byModel: false,
      };
      commit(new Map([[index, isQueueEdit ? absorbPoints(edited) : acceptPredictions(edited)]]));
    },
    setCorrected(index, isChecked) {
      const entry = entries[index];
      if (isChecked) return commit(new Map([[index, acceptPredictions(entry)]]));
      const author = entry.spans.some((span) => span.author === ACCEPTED) ? ACCEPTED : MANUAL;
      const prompt = "Every span here is manual. Let the model replace all of them?";
      if (author === MANUAL && !confirm(prompt)) return events.call("labels");
      const spans = entry.spans.map((span) =>
        span.author === author ? { ...span, author: MODEL } : span,
      );
      const byModel = !entry.points.length && spans.every(isPredicted);
      commit(new Map([[index, { ...entry, spans, byModel }]]));
    },
    rename(from, to) {
      const affected = [...entries.entries()].filter(([, entry]) =>
        listTasks(entry).includes(from),
      );
      commit(new Map(affected.map(([index, entry]) => [index, renameTask(entry, from, to)])), {
        isRename: true,
      });
    },
  };
})();
