// Changes the cluster hierarchy's level in the recordings that have only predictions.
//
// `DATA.hierarchy` has each recording's finest segments, and for each level the cluster of each
// state. A step reads each state's task from the labels, and splits or merges the clusters of one
// level. All other states keep their tasks, and with them every name, merge and exclusion.
"use strict";

const hierarchy = (() => {
  const CLUSTER_PREFIX = "cluster_";
  const isUncorrected = ([index]) => store.getEntry(index).byModel;
  const listUncorrected = () => DATA.hierarchy?.segments.filter(isUncorrected) ?? [];
  const sumSeconds = (states) => d3.sum(states, (state) => state.seconds);

  // Returns {id, task, seconds} for each state of those recordings, with its majority task.
  function readStates() {
    const pairs = listUncorrected().map(([index, segments]) => [
      toSpans(segments.filter(([, , id]) => id !== null)),
      store.getSpans(index),
    ]);
    const toState = (rows) => {
      const [id, task, seconds] = d3.greatest(rows, (row) => row[2]);
      return { id, task, seconds };
    };
    return d3.groups(computeTaskOverlaps(pairs), ([id]) => id).map(([, rows]) => toState(rows));
  }

  // The states in groups with equal `getKey`, longest first.
  function groupStates(states, getKey) {
    const groups = [...d3.group(states, getKey).values()];
    return d3.sort(groups, (group) => -sumSeconds(group));
  }

  const getLevels = () => d3.sort(DATA.hierarchy.levels, (level) => new Set(level).size);

  // New tasks by state, from the coarsest level that splits a task. Its longest part keeps the name.
  function splitClusters(states) {
    const usedNames = new Set([...tasks.getListed(), ...store.getTasks()]);
    const freeNames = d3
      .range(1, 1000)
      .map((number) => `${CLUSTER_PREFIX}${number}`)
      .filter((name) => !usedNames.has(name));
    const changes = new Map();
    for (const [coarse, fine] of d3.pairs(getLevels())) {
      const separated = taskSettings.mergedStates.filter(
        ([a, b]) => coarse[a] === coarse[b] && fine[a] !== fine[b],
      );
      for (const parent of groupStates(states, ({ id }) => coarse[id])) {
        const isOneTask = parent.every((state) => isTask(state) && state.task === parent[0].task);
        if (!isOneTask || separated.some(([id]) => coarse[id] === coarse[parent[0].id])) continue;
        for (const child of groupStates(parent, ({ id }) => fine[id]).slice(1)) {
          const name = freeNames.shift();
          for (const { id } of child) changes.set(id, name);
        }
      }
      if (changes.size) break;
    }
    return changes;
  }

  // New tasks by state, from the finest level at which an unnamed cluster joins a longer sibling.
  function mergeClusters(states) {
    const statesByTask = d3.group(states, (state) => state.task);
    const isWholeCluster = (group) =>
      group[0].task.startsWith(CLUSTER_PREFIX) &&
      group.length === statesByTask.get(group[0].task).length;
    const changes = new Map();
    for (const level of getLevels().reverse()) {
      for (const parent of groupStates(states.filter(isTask), ({ id }) => level[id])) {
        const [longest, ...others] = groupStates(parent, (state) => state.task);
        for (const { id } of others.filter(isWholeCluster).flat()) changes.set(id, longest[0].task);
      }
      if (changes.size) break;
    }
    return changes;
  }

  // Keeps a new span in the queue, with the mean confidence of the spans that it replaces.
  // Uncertainty is (1 - confidence) times the square root of the duration.
  function inheritUncertainty(span, previous) {
    const sources = previous.filter(
      (other) => getUncertainty(other) !== undefined && isOverlapping(span, other),
    );
    if (!sources.length) return span;
    const getOverlap = ({ start, end }) => Math.min(end, span.end) - Math.max(start, span.start);
    const total = d3.sum(
      sources,
      (other) => (getOverlap(other) * getUncertainty(other)) / Math.sqrt(getDuration(other)),
    );
    return withUncertainty(
      span,
      (total / d3.sum(sources, getOverlap)) * Math.sqrt(getDuration(span)),
    );
  }

  function buildEntry(entry, segments, tasksByState) {
    const toSpan = ([start, end, id]) => ({
      start,
      end,
      task: tasksByState.get(id) ?? UNLABELED,
      author: MODEL,
    });
    const spans = joinAdjacent(segments.map(toSpan), (a, b) => a.task === b.task);
    return { ...entry, spans: spans.map((span) => inheritUncertainty(span, entry.spans)) };
  }

  return {
    isAvailable: () => listUncorrected().length > 0,
    // The labels cannot tell a merge of two sibling clusters from a coarser level, so it is stored.
    recordMerge(firstTask, secondTask) {
      const states = readStates();
      const pair = [firstTask, secondTask].map((task) =>
        states.find((state) => state.task === task),
      );
      if (pair.every(Boolean)) taskSettings.mergedStates.push(pair.map(({ id }) => id));
    },
    // `step` is 1 for finer, and −1 for coarser.
    changeLevel(step) {
      const states = readStates();
      const getTask = (id) => states.find((state) => state.id === id)?.task;
      // Drops the merges that have been undone.
      taskSettings.mergedStates = taskSettings.mergedStates.filter(
        ([a, b]) => getTask(a) === getTask(b),
      );
      const changes = step > 0 ? splitClusters(states) : mergeClusters(states);
      if (!changes.size)
        return showNotice(
          step > 0
            ? "These are the finest clusters."
            : "These are the coarsest clusters that keep your names.",
        );
      const tasksByState = new Map([...states.map(({ id, task }) => [id, task]), ...changes]);
      const entries = listUncorrected().map(([index, segments]) => [
        index,
        buildEntry(store.getEntry(index), segments, tasksByState),
      ]);
      store.commit(new Map(entries), { isRename: true });
    },
  };
})();
