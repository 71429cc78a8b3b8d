// The storage backend of a static page, on localStorage.
//
// Keys start with the page's path, and edits are keyed by recording name. So directories share
// nothing, and edits survive a rewrite of the page.
"use strict";

function createBrowserBackend() {
  const PREFIX = "surgical-task|";
  const pagePrefix = `${PREFIX}${location.pathname}|`;
  const indicesByName = new Map(DATA.recordings.map((recording, index) => [recording.name, index]));
  const getOriginal = (index) => DATA.recordings[index].labels;
  const getEditKey = (index) => `edit|${DATA.recordings[index].name}`;
  const isEdited = (index) => store.getEntry(index).revision !== getOriginal(index).revision;
  const listEdited = () => d3.range(DATA.recordings.length).filter(isEdited);
  let isStorageAvailable = true;
  let exportedRevisions = {};

  function tryStorage(action) {
    try {
      return action();
    } catch {
      isStorageAvailable = false;
      return null;
    }
  }

  const readItem = (key, prefix = pagePrefix) =>
    tryStorage(() => JSON.parse(localStorage.getItem(prefix + key)));
  const writeItem = (key, value) =>
    tryStorage(() => localStorage.setItem(pagePrefix + key, JSON.stringify(value)));
  const removeItem = (key) => tryStorage(() => localStorage.removeItem(pagePrefix + key));

  function listUnexported() {
    const exported = { ...exportedRevisions, ...readItem("exported") };
    return listEdited().filter(
      (index) => exported[getEditKey(index)] !== store.getEntry(index).revision,
    );
  }

  // A moved or copied directory starts with the latest edits of a page with the same origin.
  function copyEditsFromOrigin() {
    if (readItem("origin")) return;
    const keys = tryStorage(() => Object.keys(localStorage)) ?? [];
    const isSameOrigin = (key) => key.endsWith("|origin") && readItem(key, "") === DATA.origin;
    const prefixes = keys.filter(isSameOrigin).map((key) => key.replace(/origin$/, ""));
    const latestPrefix = d3.greatest(prefixes, (prefix) => readItem("changed", prefix) ?? 0);
    for (const key of keys.filter((key) => latestPrefix && key.startsWith(latestPrefix)))
      writeItem(key.slice(latestPrefix.length), readItem(key, ""));
    writeItem("origin", DATA.origin);
  }

  // Format 1 stored all edits under one digest of the page, by recording index.
  function migrateFormat1({ id, names }) {
    const edits = readItem(id, "surgical-task-");
    if (!edits || readItem(`adopted|${id}`)) return;
    for (const [position, { spans, clipTasks, byModel }] of Object.entries(edits)) {
      const flaggedSpans = spans.map((span) => ({ ...span, byModel }));
      const entry = { spans: flaggedSpans, points: [], clipTasks, byModel, revision: id };
      if (!readItem(`edit|${names[position]}`))
        writeItem(`edit|${names[position]}`, { entry, base: id });
    }
    writeItem(`adopted|${id}`, true);
  }

  // Formats 1 and 2 stored a span's author as the flags `byModel` and `untouched`.
  function migrateEntry(entry) {
    const migrateSpan = ({ byModel, untouched, ...span }) => ({
      author: byModel ? MODEL : untouched ? ACCEPTED : MANUAL,
      ...span,
    });
    return { ...entry, spans: entry.spans.map(migrateSpan) };
  }

  const loadEntry = (index) => [
    index,
    migrateEntry(readItem(getEditKey(index))?.entry ?? getOriginal(index)),
  ];

  // Discarded sets of edits, oldest first, each as [name, entry] pairs. Format 2 kept a single set.
  const readDiscarded = () => readItem("discardedSets") ?? [readItem("discarded")].filter(Boolean);
  const getNamedEntries = (indices) =>
    indices.map((index) => [DATA.recordings[index].name, store.getEntry(index)]);

  function writeDiscarded(sets) {
    const isWritten = writeItem("discardedSets", sets) !== null;
    if (!isWritten)
      showNotice("Nothing was changed: this browser cannot store the discarded edits.");
    return isWritten;
  }

  function start() {
    copyEditsFromOrigin();
    DATA.format1.forEach(migrateFormat1);
    store.receive(new Map([...indicesByName.values()].map(loadEntry)));
    const getBaseRevisions = (index) => [getOriginal(index).revision, DATA.format1.at(-1).id];
    const outdated = listEdited().filter(
      (index) => !getBaseRevisions(index).includes(readItem(getEditKey(index)).base),
    );
    if (outdated.length)
      showNotice(
        `This page was rewritten after you edited ${formatCount(outdated.length, "recording")}. ` +
          "Those keep your labels. Discard edits shows the new ones instead.",
      );
    addEventListener("storage", ({ key }) => {
      if (!key?.startsWith(pagePrefix)) return;
      const index = indicesByName.get(key.slice(`${pagePrefix}edit|`.length));
      if (index !== undefined && key === pagePrefix + getEditKey(index))
        store.receive(new Map([loadEntry(index)]));
      else if (key === `${pagePrefix}slots`) taskSettings.receive(readItem("slots"));
      else events.call("status");
    });
  }

  return {
    start,
    isEdited,
    canSave: true,
    getOriginal,
    readTaskSettings: () => readItem("slots"),
    saveTaskSettings: (settings) => writeItem("slots", settings),
    requestPreview() {},
    applySuggestions() {},
    save(changes) {
      for (const { index, after } of changes)
        if (isEdited(index))
          writeItem(getEditKey(index), { entry: after, base: getOriginal(index).revision });
        else removeItem(getEditKey(index));
      writeItem("changed", Date.now());
    },
    markExported(indices) {
      const revisions = indices.map((index) => [getEditKey(index), store.getEntry(index).revision]);
      exportedRevisions = {
        ...exportedRevisions,
        ...readItem("exported"),
        ...Object.fromEntries(revisions),
      };
      writeItem("exported", exportedRevisions);
      events.call("status");
    },
    get hasUnsavedEdits() {
      return !isStorageAvailable && listUnexported().length > 0;
    },
    get hasWarning() {
      return !isStorageAvailable || listUnexported().length > 0;
    },
    get status() {
      if (!isStorageAvailable) return "This browser cannot store edits: export before you leave";
      const count = listUnexported().length;
      if (count) return `Not exported: edits of ${formatCount(count, "recording")}`;
      return listEdited().length ? "All edits are exported" : "";
    },
    canDiscard: () => listEdited().length > 0,
    canRestore: () => readDiscarded().length > 0,
    discard() {
      const indices = listEdited();
      if (!confirm(`Discard your edits of ${formatCount(indices.length, "recording")}?`)) return;
      if (!writeDiscarded([...readDiscarded(), getNamedEntries(indices)])) return;
      store.commit(new Map(indices.map((index) => [index, getOriginal(index)])), {
        keepRevisions: true,
      });
    },
    // Restores the latest set. The edits that it replaces become the oldest, so none is ever dropped.
    restore() {
      const sets = readDiscarded();
      const restored = sets.pop().filter(([name]) => indicesByName.has(name));
      const next = new Map(
        restored.map(([name, entry]) => [indicesByName.get(name), migrateEntry(entry)]),
      );
      const isReplaced = (index) =>
        isEdited(index) && store.getEntry(index).revision !== next.get(index).revision;
      const replaced = getNamedEntries([...next.keys()].filter(isReplaced));
      if (!writeDiscarded(replaced.length ? [replaced, ...sets] : sets)) return;
      if (replaced.length)
        showNotice(
          `This replaced your edits of ${replaced.map(([name]) => name).join(", ")}. Restore edits can restore those too.`,
        );
      store.commit(next, { keepRevisions: true });
    },
  };
}
