// Three-way merge of labels: what changed from `base` to `theirs` is applied to `ours`.
"use strict";

const mergeEntries = (() => {
  const UNCHANGED = 0;
  const PRIORITIES = { [MODEL]: 1, [ACCEPTED]: 2, [MANUAL]: 3 };
  const getAuthoredKey = (span) => `${span.author} ${getSpanKey(span)}`;

  function subtract(items, others, getKey) {
    const keys = new Set(others.map(getKey));
    return items.filter((item) => !keys.has(getKey(item)));
  }

  const isEqual = (first, second, getKey) =>
    !subtract(first, second, getKey).length && !subtract(second, first, getKey).length;

  const isUnchanged = (base, entry) =>
    isEqual(base.spans, entry.spans, getAuthoredKey) &&
    ["points", "clipTasks"].every((field) => isEqual(base[field], entry[field], String));

  // A task was renamed if `side` no longer uses it, and another task has most of its time.
  function detectRenames(versions, side) {
    const usedTasks = new Set(versions.flatMap((version) => listTasks(version[side])));
    const baseSpans = versions.flatMap(({ base }) => base?.spans ?? []);
    const spanCounts = d3.rollup(
      baseSpans,
      (spans) => spans.length,
      (span) => span.task,
    );
    // Renaming keeps a span's author, and relabeling makes it manual. If it was manual already,
    // the two differ only for a task with several spans.
    const pairs = versions
      .filter(({ base }) => base)
      .flatMap(({ base, [side]: { spans } }) => {
        const missing = base.spans.filter((span) => isTask(span) && !usedTasks.has(span.task));
        return [
          [
            missing.filter((span) => span.author !== MANUAL),
            spans.filter((span) => span.author !== MANUAL),
          ],
          [
            missing.filter((span) => span.author === MANUAL && spanCounts.get(span.task) > 1),
            spans,
          ],
        ];
      });
    const overlaps = d3.group(computeTaskOverlaps(pairs), ([from]) => from);
    const getSeconds = ([, , seconds]) => seconds;
    const renames = new Map();
    for (const [from, rows] of overlaps) {
      const largest = d3.greatest(rows, getSeconds);
      if (getSeconds(largest) > d3.sum(rows, getSeconds) / 2) renames.set(from, largest[1]);
    }
    return renames;
  }

  // Returns the versions with one set of task names, and the tasks that both sides renamed.
  function unifyTaskNames(versions, prefersTheirs) {
    const [winner, loser] = prefersTheirs ? ["theirs", "ours"] : ["ours", "theirs"];
    const [winning, losing] = [winner, loser].map((side) => detectRenames(versions, side));
    const contested = [...losing].filter(([from, to]) => (winning.get(from) ?? to) !== to);
    const uncontested = [...losing].filter(([from]) => !winning.has(from));
    const existingTasks = new Set(
      versions.flatMap((v) => [v.base ?? [], v[winner]].flat().flatMap(listTasks)),
    );
    const overruled = contested
      .filter(([, to]) => to !== UNLABELED && !existingTasks.has(to))
      .map(([from, to]) => [to, from]);
    const renames = [...uncontested, ...overruled, ...winning];
    const renameAll = (entry) =>
      renames.reduce(
        (result, [from, to]) =>
          listTasks(result).includes(from) ? renameTask(result, from, to) : result,
        entry,
      );
    return {
      versions: versions.map(({ base, ours, theirs }) => ({
        base: base && renameAll(base),
        ours: renameAll(ours),
        theirs: renameAll(theirs),
      })),
      contestedTasks: contested.map(([from, to]) => ({ [winner]: winning.get(from), [loser]: to })),
    };
  }

  // The disjoint intervals that chains of overlapping spans cover.
  function findRegions(spans) {
    const regions = [];
    for (const { start, end } of d3.sort(spans, (span) => span.start)) {
      const last = regions.at(-1);
      if (last && isOverlapping(last, { start, end })) last.end = Math.max(last.end, end);
      else regions.push({ start, end });
    }
    return regions;
  }

  // The priority of the changes from `baseSpans` to `changedSpans`, which are part of `allSpans`.
  function getPriority(baseSpans, changedSpans, allSpans) {
    const removed = subtract(baseSpans, changedSpans, getSpanKey);
    const hasManualDeletion =
      findGapNeighbors(allSpans, removed).some((sides) => !sides.some(isPredicted)) ||
      (removed.some((span) => !isPredicted(span)) && !changedSpans.length);
    if (hasManualDeletion) return PRIORITIES[MANUAL];
    const added = subtract(changedSpans, baseSpans, getAuthoredKey);
    return (
      d3.max(added, (span) => PRIORITIES[span.author]) ??
      (removed.length ? PRIORITIES[MODEL] : UNCHANGED)
    );
  }

  function mergeSpans(base, ours, theirs, prefersTheirs) {
    const added = subtract(theirs, base, getAuthoredKey);
    const removed = subtract(base, theirs, getAuthoredKey);
    const unchanged = subtract(theirs, added, getAuthoredKey);
    const conflicts = [];
    let spans = ours;
    for (const region of findRegions([...added, ...removed])) {
      const select = (list) => list.filter((span) => isOverlapping(span, region));
      const [basePart, theirPart] = [select(removed), select(added)];
      const ourPart = subtract(select(spans), select(unchanged), getSpanKey);
      const ourPriority = getPriority(basePart, ourPart, ours);
      const theirPriority = getPriority(basePart, theirPart, theirs);
      if (theirPriority === PRIORITIES[MODEL] && !ourPart.every(isPredicted)) continue;
      const isConflict =
        Math.min(ourPriority, theirPriority) === PRIORITIES[MANUAL] &&
        !isEqual(ourPart, theirPart, getSpanKey);
      if (isConflict) conflicts.push(region);
      if (isConflict ? prefersTheirs : theirPriority > ourPriority)
        spans = [
          ...spans.filter((span) => !ourPart.includes(span)),
          ...subtractSpans(ourPart, [region]),
          ...theirPart,
        ];
    }
    return { spans: normalizeSpans(spans), conflicts };
  }

  function mergeEntry({ base, ours, theirs }, prefersTheirs) {
    const isBlank = ours.byModel && listTasks(ours).every((task) => task === UNLABELED);
    if (!isBlank && isUnchanged(base, theirs) && base.byModel === theirs.byModel)
      return { entry: ours, conflicts: [] };
    if (isBlank || (ours.byModel && isCorrected(theirs))) return { entry: theirs, conflicts: [] };
    const mergeRows = (field) => {
      const retained = subtract(ours[field], subtract(base[field], theirs[field], String), String);
      return [...retained, ...subtract(theirs[field], [...base[field], ...retained], String)];
    };
    const { spans, conflicts } = mergeSpans(base.spans, ours.spans, theirs.spans, prefersTheirs);
    const points = d3.sort(mergeRows("points"), ([time]) => time);
    const byModel = ours.byModel && theirs.byModel;
    return { entry: { spans, points, clipTasks: mergeRows("clipTasks"), byModel }, conflicts };
  }

  // `versions` has {base, ours, theirs} for each recording. `base` is null where they sent nothing,
  // and `theirs` is then empty. Returns {entry, conflicts} for each, and the contested task names.
  return (allVersions, prefersTheirs) => {
    const { versions, contestedTasks } = unifyTaskNames(allVersions, prefersTheirs);
    const results = versions.map((version) =>
      version.base ? mergeEntry(version, prefersTheirs) : { entry: version.ours, conflicts: [] },
    );
    return { results, contestedTasks };
  };
})();
