// The stored settings of the tasks, which all tabs of a page share.
"use strict";

const taskSettings = (() => {
  let storedJson = null;

  function parse(stored) {
    // Format 2 stored only the slots.
    const fields = Array.isArray(stored) ? { slots: stored } : (stored ?? {});
    const getList = (name, isValid) =>
      Array.isArray(fields[name]) ? fields[name].filter(isValid) : [];
    const slots = new Map(getList("slots", (pair) => Number.isInteger(pair?.[1])));
    return {
      slots, // By name. A slot is a color, and a position among the cards.
      keyAssignments: getList("keyAssignments", Array.isArray), // [slot, key], oldest first.
      addedTasks: new Set(getList("addedTasks", (name) => slots.has(name))), // Listed even if unused.
      mergedStates: getList("mergedStates", Array.isArray), // See hierarchy.js.
    };
  }

  const serialize = ({ slots, keyAssignments, addedTasks, mergedStates }) => ({
    slots: [...slots],
    keyAssignments,
    addedTasks: [...addedTasks],
    mergedStates,
  });

  return {
    load(stored) {
      Object.assign(this, parse(stored));
      storedJson = JSON.stringify(serialize(this));
    },
    // From another tab, or from the server on connecting.
    receive(stored) {
      this.load(stored);
      events.call("labels");
    },
    save() {
      const settings = serialize(this);
      if (JSON.stringify(settings) !== storedJson) backend.saveTaskSettings(settings);
      storedJson = JSON.stringify(settings);
    },
  };
})();
