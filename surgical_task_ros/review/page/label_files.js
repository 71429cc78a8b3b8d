// The export, merging an export into the labels, and loading one recording's label file.
"use strict";

const labelFiles = (() => {
  const COPY_SUFFIX = /( ?\(\d+\)|( -)? copy( \d+)?)$/i; // Added by browsers and file managers.
  const VERSION_SUFFIX = /\.\d{4}-\d\d-\d\dT[\d.-]+$/;
  const EMPTY_ENTRY = { spans: [], points: [], clipTasks: [], byModel: true };
  const names = DATA.recordings.map((recording) => recording.name);
  const serialize = (entry) => JSON.stringify(labelCsv.formatRows(entry).sort());
  const isSame = (first, second) => serialize(first) === serialize(second);

  // Returns a function that resolves a name in the file to a task.
  function createNameResolver(knownTasks) {
    const known = new Set(knownTasks);
    return (input) => {
      const name = known.has(input) ? input : tasks.resolveName(input, null, [...known]);
      if (name) known.add(name);
      return name;
    };
  }

  // `loaded` has the file's entries. Those that are applied unchanged count as exported.
  function commit(next, loaded) {
    const isRename = [...next.values()].some(({ spans }) => spans.some(isPredicted));
    store.commit(next, { isRename });
    backend.markExported(
      [...loaded.keys()].filter((index) => isSame(store.getEntry(index), loaded.get(index))),
    );
  }

  // The index of the recording that the file is named after, or -1.
  function findRecording(fileName) {
    const stem = fileName.replace(/\.\w+$/, "");
    const originalStem = stem.replace(COPY_SUFFIX, "");
    const candidates = [stem, originalStem, originalStem.replace(VERSION_SUFFIX, "")];
    return names.indexOf(candidates.find((candidate) => names.includes(candidate)));
  }

  // The recording with the longest name that `fileName` contains, or else the open one.
  function guessRecording(fileName) {
    const contained = names.filter((name) => fileName.toLowerCase().includes(name.toLowerCase()));
    return contained.length
      ? names.indexOf(d3.greatest(contained, (name) => name.length))
      : player.index;
  }

  function replaceRecording(fileName, rows) {
    const namedIndex = findRecording(fileName);
    const index = namedIndex < 0 ? guessRecording(fileName) : namedIndex;
    const otherTasks = names.flatMap((_, other) =>
      other === index ? [] : listTasks(store.getEntry(other)),
    );
    const entry = labelCsv.parseEntry(
      rows,
      DATA.recordings[index].duration,
      createNameResolver(otherTasks),
    );
    const hasEdits = backend.isEdited(index) || (DATA.isServed && !store.getEntry(index).byModel);
    const warnings = [
      namedIndex < 0 && names.length > 1 && `${fileName} is not the name of a recording.`,
      hasEdits && !isSame(entry, store.getEntry(index)) && "This replaces edits.",
    ].filter(Boolean);
    if (
      warnings.length &&
      !confirm(`${warnings.join(" ")} Load it as the labels of ${names[index]}?`)
    )
      return;
    showNotice(`Loaded the labels of ${names[index]}.`);
    const loaded = new Map([[index, entry]]);
    commit(loaded, loaded);
  }

  // Returns the merge base: the labels that the file's author started from. If neither the file nor
  // the page has them, every non-predicted row counts as an edit.
  function getBase(index, rows, theirs, resolveTask) {
    const originalRows = labelCsv.parseOriginalRows(rows);
    if (originalRows.length) return labelCsv.parseEntry(originalRows, Infinity, resolveTask);
    if (backend.getOriginal(index)) return backend.getOriginal(index);
    return theirs.byModel ? theirs : { ...EMPTY_ENTRY, spans: theirs.spans.filter(isPredicted) };
  }

  function describeConflicts({ results, contestedTasks }) {
    const describeRegion = ({ start, end }) => `${formatTime(start)} to ${formatTime(end)}`;
    return [
      ...contestedTasks.map(
        ({ ours, theirs }) => `the task ${ours}, which the file calls ${theirs}`,
      ),
      ...results.flatMap(({ conflicts }, index) =>
        conflicts.length ? `${names[index]} at ${conflicts.map(describeRegion).join(", ")}` : [],
      ),
    ];
  }

  function mergeExport(rowsByName, prefersFile = false) {
    const unknownNames = [...rowsByName.keys()].filter((name) => !names.includes(name));
    if (unknownNames.length === rowsByName.size)
      throw new RangeError("it labels none of these recordings");
    const resolveTask = createNameResolver(store.getTasks());
    const versions = DATA.recordings.map(({ name, duration }, index) => {
      const [ours, rows] = [store.getEntry(index), rowsByName.get(name)];
      if (!rows) return { base: null, ours, theirs: EMPTY_ENTRY };
      const theirs = labelCsv.parseEntry(rows, duration, resolveTask);
      return { base: getBase(index, rows, theirs, resolveTask), ours, theirs };
    });
    const merged = mergeEntries(versions, prefersFile);
    const entries = merged.results.map(({ entry }, index) => [index, entry]);
    const next = new Map(entries.filter(([index, entry]) => !isSame(entry, store.getEntry(index))));
    const conflicts = describeConflicts(merged);
    const sentences = [
      next.size
        ? `Loaded changes to ${[...next.keys()].map((index) => names[index]).join(", ")}.`
        : "Loaded no changes.",
      conflicts.length &&
        `Conflicts, where ${prefersFile ? "the file’s labels were used" : "your labels were kept"}: ${conflicts.join("; ")}.`,
      unknownNames.length && `Not in this page: ${unknownNames.join(", ")}.`,
    ];
    const override = {
      title: "Use the file’s labels there",
      run: () => mergeExport(rowsByName, true),
    };
    showNotice(
      sentences.filter(Boolean).join(" "),
      conflicts.length && !prefersFile ? override : null,
    );
    commit(next, new Map(versions.map(({ theirs }, index) => [index, theirs])));
  }

  return {
    export() {
      const spans = names.flatMap((_, index) => store.getSpans(index));
      const titles = [...new Map(spans.flatMap((span) => span.attributes ?? [])).keys()];
      const rows = names.flatMap((name, index) =>
        labelCsv.formatExportRows(name, store.getEntry(index), backend.getOriginal(index), titles),
      );
      downloadCsv("labels.csv", [[...labelCsv.EXPORT_HEADER, ...titles], ...rows]);
      backend.markExported(d3.range(names.length));
    },
    async load(file) {
      try {
        const rows = labelCsv.parseRows(await file.arrayBuffer());
        if (!rows.length) throw new RangeError("it labels none of these recordings");
        const rowsByRecording = d3.group(rows, (row) => row.recording);
        // The page's own export has only attributes that were accepted when it was written.
        if (!("original" in rows[0])) rowsByRecording.forEach(labelCsv.checkScope);
        if ("recording" in rows[0]) mergeExport(rowsByRecording);
        else replaceRecording(file.name, rows);
      } catch (error) {
        if (!(error instanceof RangeError)) throw error;
        showNotice(`${file.name} was not loaded: ${error.message}.`);
      }
    },
  };
})();
