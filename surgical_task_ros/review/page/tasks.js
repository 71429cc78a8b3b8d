// Each task's name, color, position and shortcut key. A rename preserves all but the name.
"use strict";

const tasks = (() => {
  const MAX_TASK_COUNT = 256;
  const KEYS = [..."1234567890"];
  const PALETTE = (
    "#6ea8e0 #f2a04c #ec7a7c #76c7c0 #7cc46f #edd05e " +
    "#c596bb #ffb0b9 #bf9a82 #a5b4fc #b5e08c #e08fb5"
  ).split(" ");
  const GOLDEN_ANGLE = 137.508;
  let keys = new Map(); // By slot, for the listed tasks.
  let listedTasks = [];

  // Removes differences that readers overlook. `train` rejects names that normalize equally.
  const normalizeName = (name) =>
    name
      .normalize("NFKC")
      .toUpperCase()
      .toLowerCase()
      .trim()
      .replace(/\s+/g, " ")
      .replace(/\.$/, "");
  const assignSlot = (name) =>
    taskSettings.slots.set(name, d3.max([-1, ...taskSettings.slots.values()]) + 1);
  const getSlot = (name) => taskSettings.slots.get(name);

  // A key belongs to the first listed task that it was ever assigned to, so undo restores it.
  function assignKeys() {
    const { keyAssignments } = taskSettings;
    const listedSlots = listedTasks.map(getSlot);
    keys = new Map();
    const isFree = (key) => ![...keys.values()].includes(key);
    for (const [slot, key] of keyAssignments)
      if (listedSlots.includes(slot) && !keys.has(slot) && isFree(key)) keys.set(slot, key);
    const wasAssigned = (key) => keyAssignments.some(([, other]) => other === key);
    const freeKeys = d3.sort(KEYS.filter(isFree), wasAssigned);
    for (const [slot, key] of d3.zip(
      listedSlots.filter((slot) => !keys.has(slot)),
      freeKeys,
    )) {
      keys.set(slot, key);
      keyAssignments.push([slot, key]);
    }
  }

  function update() {
    const { slots, addedTasks } = taskSettings;
    const namesBySlot = new Map();
    // A renamed task shares its slot with its former name. If that is used again, it gets a new one.
    const labeled = d3.sort(
      store.getTasks().sort(compareNaturally),
      (name) => !listedTasks.includes(name),
    );
    for (const name of labeled) {
      if (!slots.has(name) || namesBySlot.has(getSlot(name))) assignSlot(name);
      namesBySlot.set(getSlot(name), name);
    }
    for (const name of addedTasks)
      if (!namesBySlot.has(getSlot(name))) namesBySlot.set(getSlot(name), name);
    const readOnlyRows = DATA.recordings.flatMap((recording) => [
      ...(recording.truth ?? []),
      ...(recording.predicted ?? []),
    ]);
    for (const name of [...new Set(readOnlyRows.map((row) => row[2]))].sort(compareNaturally))
      if (!slots.has(name) && name !== UNLABELED) assignSlot(name);
    listedTasks = d3.sort(namesBySlot.values(), getSlot);
    assignKeys();
    taskSettings.save();
  }

  // Returns the existing task that `input` matches, or else the new name, or "" if it is invalid.
  function resolveName(input, renamedTask = null, candidates = listedTasks) {
    const name = input.replace(/[\p{Cc}\s]+/gu, " ").trim();
    const match = candidates.find(
      (task) => task !== renamedTask && normalizeName(task) === normalizeName(name),
    );
    if (match || renamedTask || candidates.length < MAX_TASK_COUNT) return match ?? name;
    showNotice(`There can be at most ${MAX_TASK_COUNT} tasks.`);
    return "";
  }

  events.on("labels.tasks", update);
  return {
    resolveName,
    getListed: () => listedTasks,
    getSlot,
    getShortcut: (name) => keys.get(getSlot(name)) ?? "",
    findByShortcut: (key) => listedTasks.find((name) => keys.get(getSlot(name)) === key),
    getColor(name) {
      if (name === UNLABELED) return "#3a4452";
      if (!taskSettings.slots.has(name)) assignSlot(name);
      const slot = getSlot(name);
      return PALETTE[slot] ?? d3.hcl(GOLDEN_ANGLE * slot, 62, [62, 88, 72][slot % 3]).formatHex();
    },
    add(input) {
      const name = resolveName(input);
      if (!name || name === UNLABELED) return;
      if (
        getSlot(name) === undefined ||
        listedTasks.some((other) => other !== name && getSlot(other) === getSlot(name))
      )
        assignSlot(name);
      taskSettings.addedTasks.add(name);
      events.call("labels");
    },
    rename(from, input) {
      const to = resolveName(input, from);
      if (!to || to === from) return;
      const { slots, addedTasks } = taskSettings;
      const wasAdded = addedTasks.delete(from);
      if (listedTasks.includes(to)) hierarchy.recordMerge(from, to);
      else if (to !== UNLABELED) {
        slots.set(to, getSlot(from));
        if (wasAdded) addedTasks.add(to);
      }
      taskSettings.save();
      if (store.getTasks().includes(from)) store.rename(from, to);
      else events.call("labels");
    },
  };
})();
