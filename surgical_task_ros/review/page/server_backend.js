// The storage backend of a served page: a WebSocket to the server, which owns the label files.
"use strict";

function createServerBackend() {
  const url = Object.assign(new URL("websocket", location.href), { protocol: "ws:" });
  const requestedPreviews = new Set();
  const pendingSuggestions = new Map();
  let socket = null;
  let unsavedCount = 0;
  let activity = "";

  const isOpen = () => socket?.readyState === WebSocket.OPEN;
  const send = (message) => isOpen() && socket.send(JSON.stringify(message));

  // Defers suggestions that conflict with an edit in progress, and drops those of an old revision.
  function applySuggestions() {
    const ready = [...pendingSuggestions].filter(
      ([index, { spans }]) => index !== player.index || !editor.conflictsWith(spans),
    );
    for (const [index] of ready) pendingSuggestions.delete(index);
    const current = ready.filter(
      ([index, entry]) => entry.revision === store.getEntry(index).revision,
    );
    if (current.length) store.receive(new Map(current));
  }

  const handlers = {
    labels({ entries }) {
      for (const [index] of entries) pendingSuggestions.delete(index);
      store.receive(new Map(entries));
    },
    suggestions({ entries }) {
      for (const [index, entry] of entries) pendingSuggestions.set(index, entry);
      applySuggestions();
    },
    recordings({ updates }) {
      for (const [index, fields] of updates) Object.assign(DATA.recordings[index], fields);
      events.call("media");
    },
    hierarchy({ hierarchy }) {
      DATA.hierarchy = hierarchy;
      events.call("labels");
    },
    taskSettings: ({ settings }) => taskSettings.receive(settings),
    // Must not replace the notice about a rejected edit, which has the same cause.
    taskSettingsError({ error }) {
      if (document.querySelector("#notice").hidden)
        showNotice(`The task list was not saved: ${error}`);
    },
    editResult({ error }) {
      unsavedCount -= 1;
      if (error) showNotice(`Your last edit was not saved: ${error}`);
    },
    matches: (response) => similar.receive(response),
    activity: ({ text }) => (activity = text),
    warning: ({ text }) => showNotice(text),
  };

  function connect() {
    socket = new WebSocket(url);
    socket.onopen = () => {
      unsavedCount = 0;
      requestedPreviews.clear();
      events.call("media");
    };
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      handlers[message.type](message);
      events.call("status");
    };
    socket.onclose = () => {
      events.call("status");
      // Reconnecting loads the server's labels, which must not replace edits that it never
      // received.
      if (!unsavedCount) setTimeout(connect, 2000);
    };
  }

  return {
    start() {
      events.on("selection.backend recording.backend", () => setTimeout(applySuggestions));
      connect();
    },
    applySuggestions,
    readTaskSettings: () => DATA.taskSettings,
    saveTaskSettings: (settings) => send({ type: "taskSettings", settings }),
    getOriginal: () => null,
    requestMatches: (request) => send({ type: "search", ...request }),
    requestPreview(index, isCurrent) {
      if (requestedPreviews.has(`${index} ${isCurrent}`) || !isOpen()) return;
      requestedPreviews.add(`${index} ${isCurrent}`);
      send({ type: "preview", index, isCurrent });
    },
    save(changes, isRename) {
      unsavedCount += 1;
      const edits = changes.map(({ index, before, after }) => [index, before.revision, after]);
      send({ type: "edit", edits, isRename });
    },
    markExported() {},
    isEdited: () => false,
    canDiscard: () => false,
    canRestore: () => false,
    get canSave() {
      return isOpen();
    },
    get hasUnsavedEdits() {
      return unsavedCount > 0;
    },
    get hasWarning() {
      return !isOpen();
    },
    get status() {
      if (isOpen())
        return unsavedCount ? "Saving…" : ["Saved", activity].filter(Boolean).join(" · ");
      return unsavedCount
        ? "The server has stopped. Export, to keep your last edit."
        : "Not connected. Run review again, and open its new address.";
    },
  };
}
