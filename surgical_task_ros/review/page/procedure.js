// The Procedure tab: one case's tasks, with their reference ranges.
//
// The CSV titles with "usual" are those of earlier exports, which users' spreadsheets refer to.
"use strict";

const drawProcedure = (() => {
  const { createTimeColumn, createLengthColumn, MIN_REFERENCE_COUNT, UNCLASSIFIED } = measures;
  const formatDuration = (seconds) => formatTime(seconds, 0);
  const formatRange = (range, formatValue) => range.map(formatValue).join(" – ");
  const hideColumn = (column) => ({ ...column, isCsvOnly: true });

  function createRangeColumn(name, key, text, unit) {
    return {
      title: "reference range",
      csvTitles: [`usual ${name}, low`, `usual ${name}, high`],
      unit,
      value: (row) => row.reference?.[key],
      text: (range) => formatRange(range, text),
    };
  }

  const RECORDING_COLUMNS = [
    { title: "recording", value: ({ index }) => DATA.recordings[index].name },
    { title: "surgeon", value: ({ index }) => DATA.recordings[index].surgeon },
    { title: "labelled_by", value: ({ isPredicted }) => (isPredicted ? "model" : "") },
  ].map(hideColumn);

  const TASK_COLUMNS = [
    ...RECORDING_COLUMNS,
    { title: "task", value: (row) => row.task },
    { title: "order", value: (row) => row.order },
    createTimeColumn("time", (row) => row.seconds),
    createRangeColumn("time", "seconds", formatDuration, "s"),
    { title: "pace", value: (row) => row.pace, hasWarning: (row) => row.pace === "slower" },
    { title: "count", value: (row) => row.count },
    createRangeColumn("count", "count", Math.round),
    createTimeColumn("first start", (row) => row.firstStart),
    createRangeColumn("first start", "firstStart", formatDuration, "s"),
    createLengthColumn("path", (row) => row.path),
    createTimeColumn("idle", (row) => row.idle),
  ];

  // Returns the case's tasks in order, followed by the reference tasks that it lacks.
  function buildTaskRows(caseMeasures, reference) {
    return [...new Set([...caseMeasures.tasks.keys(), ...reference.tasks.keys()])].map(
      (task, position) => {
        const row = caseMeasures.tasks.has(task)
          ? { ...caseMeasures.tasks.get(task), order: position + 1 }
          : { seconds: 0, count: 0 };
        const ranges = reference.tasks.get(task);
        const pace = measures.classifyPace(row.seconds, ranges?.seconds, reference.recordingCount);
        return {
          ...row,
          index: caseMeasures.index,
          isPredicted: caseMeasures.isPredicted,
          task,
          reference: ranges,
          pace,
        };
      },
    );
  }

  function drawSummary(card, caseMeasures, reference, taskRows) {
    const pace = measures.classifyPace(
      caseMeasures.seconds,
      reference.seconds,
      reference.recordingCount,
    );
    const presentRows = taskRows.filter((row) => row.count);
    const countTasks = (taskPace) => presentRows.filter((row) => row.pace === taskPace).length;
    const unclassifiedCount = countTasks(UNCLASSIFIED);
    const createCountColumn = (taskPace) => ({
      title: `tasks ${taskPace} than the reference`,
      csvTitles: [`tasks ${taskPace} than usual`],
      value: () => (unclassifiedCount < presentRows.length ? countTasks(taskPace) : null),
    });
    const columns = [
      ...RECORDING_COLUMNS,
      {
        ...createTimeColumn("total time", (row) => row.seconds),
        text: (seconds) =>
          formatDuration(seconds) + (pace && pace !== UNCLASSIFIED ? ` (${pace})` : ""),
        getNote: () =>
          reference.seconds && `reference range ${formatRange(reference.seconds, formatDuration)}`,
        hasWarning: () => pace === "slower",
      },
      hideColumn(createRangeColumn("total time", "seconds", formatDuration, "s")),
      hideColumn({ title: "pace", value: () => pace }),
      { ...createCountColumn("slower"), hasWarning: () => countTasks("slower") > 0 },
      createCountColumn("faster"),
      {
        title: `tasks ${UNCLASSIFIED}`,
        csvTitles: ["tasks not judged"],
        value: () => unclassifiedCount,
        isCsvOnly: !unclassifiedCount,
      },
      {
        ...createLengthColumn("path of the instruments", (row) => row.path),
        isCsvOnly: !caseMeasures.hasMotion,
      },
      { ...createTimeColumn("idle", (row) => row.idle), isCsvOnly: !caseMeasures.hasMotion },
      {
        ...createTimeColumn("unlabeled", (row) => row.unlabeled),
        csvTitles: ["unlabelled"],
        getNote: () => "not counted",
        isCsvOnly: caseMeasures.unlabeled < 1,
      },
    ];
    cards.addHeadlines(card, columns, { ...caseMeasures, reference });
    cards.addButton(card, "Print", () => print());
    if (reference.recordingCount >= MIN_REFERENCE_COUNT) return;
    const countText = formatCount(reference.recordingCount, "other recording");
    card
      .append("p")
      .text(
        `Too few cases to classify the pace: ${countText}, of ${MIN_REFERENCE_COUNT} required.`,
      );
  }

  function drawTasks(card, caseMeasures, reference, taskRows) {
    cards.addTable(card, TASK_COLUMNS, taskRows, ({ index, task }) => {
      const spans = measures.getSpans(index).filter((span) => span.task === task);
      const items = spans.map((span) => ({ index, span }));
      playlist.start(task, items);
    });
    const countText = formatCount(reference.recordingCount, "other recording");
    const source = DATA.recordings[caseMeasures.index].reference
      ? "that the model was trained on"
      : "in this page";
    const footnote = [
      `Reference range: the 10th to 90th percentile of ${countText} ${source}.`,
      `Slower or faster: well outside that, among at least ${MIN_REFERENCE_COUNT}.`,
      "Idle: the instruments together move under 2 mm a second.",
    ];
    card.append("p").append("small").text(footnote.join(" "));
  }

  function downloadAllCases(cases, getReference) {
    const rows = cases.flatMap((caseMeasures) =>
      buildTaskRows(caseMeasures, getReference(caseMeasures.index)),
    );
    downloadCsv("procedures.csv", cards.toCsvRows(TASK_COLUMNS, rows));
  }

  return () => {
    const addCard = cards.createCardFactory("#procedure", [player.index]);
    const { name, surgeon } = player.recording;
    const summaryCard = addCard(name, surgeon && `surgeon ${surgeon}`);
    const cases = measures.measureAll();
    const caseMeasures = cases.find(({ index }) => index === player.index);
    measures.addSource(summaryCard, [player.index], drawProcedure);
    if (!caseMeasures)
      return summaryCard.append("p").text("This recording has no labeled spans yet.");
    const getReference = measures.createReferenceLookup(cases);
    const reference = getReference(caseMeasures.index);
    const taskRows = buildTaskRows(caseMeasures, reference);
    drawSummary(summaryCard, caseMeasures, reference, taskRows);
    const track = {
      name: measures.getSourceName(caseMeasures.index),
      spans: measures.getSpans(caseMeasures.index),
    };
    cards.addRibbons(addCard("Order of the tasks"), [
      { index: caseMeasures.index, tracks: [track] },
    ]);
    const tasksCard = addCard("Tasks", "in minutes and seconds");
    drawTasks(tasksCard, caseMeasures, reference, taskRows);
    cards.addButton(tasksCard, "Save CSV of all recordings", () =>
      downloadAllCases(cases, getReference),
    );
  };
})();
