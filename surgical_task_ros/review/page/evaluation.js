// The Evaluation tab: the page's original labels, compared with the true ones.
"use strict";

const evaluation = (() => {
  const NO_TASK = "no task";
  const CELL_SIZE = 24;
  const MAX_NAME_WIDTH = 320;
  const { scores } = DATA;
  const getPredictedSpans = (index) => DATA.recordings[index].labels?.spans ?? [];
  const scoredIndices = d3
    .range(DATA.recordings.length)
    .filter((index) => DATA.recordings[index].truth);
  const trueTasks = new Set(
    scoredIndices.flatMap((index) => DATA.recordings[index].truth.map((row) => row[2])),
  );
  // Clusters have no true names, so their accuracy is undefined.
  const isNamed = scoredIndices.some((index) =>
    getPredictedSpans(index).some((s) => isTask(s) && trueTasks.has(s.task)),
  );

  // Labeled time, as {index, span, predicted, actual, isCorrect}. Among overlapping predictions,
  // the one that started last counts.
  const intervals = (isNamed ? scoredIndices : []).flatMap((index) =>
    alignSpans(
      getPredictedSpans(index),
      toSpans(DATA.recordings[index].truth),
      DATA.recordings[index].duration,
    )
      .filter(({ second }) => !second.includes(UNLABELED))
      .map(({ start, end, first, second }) => {
        const [predicted, actuals] = [first.at(-1) ?? NO_TASK, second.length ? second : [NO_TASK]];
        const isCorrect = actuals.includes(predicted);
        return {
          index,
          span: { start, end },
          predicted,
          actual: isCorrect ? predicted : actuals.at(-1),
          isCorrect,
        };
      }),
  );
  const sumDurations = (items) => d3.sum(items, ({ span }) => getDuration(span));
  const computeAccuracy = (items) =>
    sumDurations(items.filter((interval) => interval.isCorrect)) / sumDurations(items);
  const accuracies = d3.rollup(intervals, computeAccuracy, (interval) => interval.index);

  function getAccuracy(index) {
    const reportedAccuracy = scores?.recordings?.[DATA.recordings[index].name]?.accuracy;
    return reportedAccuracy === undefined
      ? (accuracies.get(index) ?? null)
      : reportedAccuracy / 100;
  }

  function showErrors(title, predicate = () => true) {
    playlist.start(
      title,
      intervals.filter((interval) => !interval.isCorrect && predicate(interval)),
    );
  }

  function drawHeadlines(addCard) {
    const scoreColumns = Object.entries(scores.titles.headlines).flatMap(([key, title]) => {
      const column = { title, value: () => scores[key] };
      const baseline = scores.blind?.[key];
      if (baseline === undefined) return [column];
      return [
        { ...column, getNote: () => `blind ${cards.formatValue(baseline)}` },
        { title: `${title} (blind)`, value: () => baseline, isCsvOnly: true },
      ];
    });
    const recordingNames = scoredIndices.map((index) => DATA.recordings[index].name).join("; ");
    const columns = [
      { title: "method", value: () => scores.method, isCsvOnly: true },
      ...scoreColumns,
      { title: "recordings", value: () => recordingNames, isCsvOnly: true },
    ];
    const card = addCard(scores.method, `split: ${scores.split}`);
    cards.addHeadlines(card, columns, scores, isNamed ? () => showErrors("Errors") : null);
  }

  function drawConfusionCell(cell, actual, predicted, percentage) {
    const title = `${actual} predicted as ${predicted}`;
    const area = cell.append("rect").attr("fill", "#4c9aff");
    area.attr("width", CELL_SIZE - 1).attr("height", CELL_SIZE - 1);
    area.attr("fill-opacity", 0.06 + percentage / 130);
    area.append("title").text(title);
    if (!percentage) return;
    const text = percentage < 0.5 ? "·" : Math.round(percentage);
    cards.addText(cell, CELL_SIZE / 2, CELL_SIZE - 8, text, "middle");
    cell.attr("class", "cell").attr("aria-label", `${title}: ${formatPercent(percentage / 100)}`);
    const isInCell = (interval) => interval.actual === actual && interval.predicted === predicted;
    cards.bindAction(cell, () => playlist.start(title, intervals.filter(isInCell)));
  }

  function drawConfusion(addCard) {
    const names = [...scores.tasks.map(([task]) => task), NO_TASK];
    const percentages = scores.confusion_s.map((row) =>
      row.map((seconds) => (100 * seconds) / (d3.sum(row) || 1)),
    );
    const card = addCard("Confusion", "percent of each true task (row)", false);
    const nameWidth = Math.min(MAX_NAME_WIDTH, Math.ceil(d3.max(names, cards.measureText)) + 10);
    const origin = CELL_SIZE + nameWidth; // The axis title and the names precede the cells.
    const size = origin + names.length * CELL_SIZE;
    const center = (origin + size) / 2;
    const svg = cards.addFigure(card, size, size + 2 * CELL_SIZE);
    cards.addAxisTitle(svg, center, 12, "predicted task (% of row)");
    cards.addAxisTitle(svg, 12, center, "true task", -90);
    const addGroup = (transform) => svg.append("g").attr("transform", transform);
    names.forEach((name, index) => {
      const offset = origin + index * CELL_SIZE;
      const rowHeader = addGroup(`translate(${CELL_SIZE},${offset})`);
      const columnHeader = addGroup(`translate(${offset},${origin - 6}) rotate(-90)`);
      cards.addName(rowHeader, CELL_SIZE - 8, name, nameWidth);
      cards.addName(columnHeader.attr("class", "column-header"), CELL_SIZE - 8, name, nameWidth);
      names.forEach((predicted, columnIndex) => {
        const cell = addGroup(`translate(${origin + columnIndex * CELL_SIZE},${offset})`);
        drawConfusionCell(cell, name, predicted, percentages[index][columnIndex]);
      });
    });
    const columns = names.map((name, columnIndex) => ({
      title: `predicted ${name}`,
      unit: "%",
      value: (rowIndex) => percentages[rowIndex][columnIndex],
    }));
    const nameColumn = { title: "true task", value: (rowIndex) => names[rowIndex] };
    cards.addCsv(card, [nameColumn, ...columns], d3.range(names.length));
  }

  function drawRoc(addCard) {
    const width = 460;
    const x = d3.scaleLinear([0, 1], [42, width - 10]);
    const y = d3.scaleLinear([0, 1], [240, 8]);
    const legend = cards.createLegend(
      scores.tasks.map(([task]) => task),
      width,
    );
    const svg = cards.addFigure(addCard("ROC", "over clips", false), 284 + legend.height, width);
    legend.draw(svg, 284);
    svg
      .append("g")
      .attr("transform", `translate(0,${y(0)})`)
      .call(d3.axisBottom(x).ticks(5));
    svg
      .append("g")
      .attr("transform", `translate(${x(0)},0)`)
      .call(d3.axisLeft(y).ticks(5));
    cards.addAxisTitle(svg, x(0.5), 273, "false positive rate");
    cards.addAxisTitle(svg, 10, y(0.5), "true positive rate", -90);
    const line = d3.line(
      ([falsePositiveRate]) => x(falsePositiveRate),
      ([, truePositiveRate]) => y(truePositiveRate),
    );
    svg
      .append("path")
      .attr("d", `M${x(0)},${y(0)}L${x(1)},${y(1)}`)
      .attr("stroke", "#8886");
    svg
      .selectAll(null)
      .data(scores.tasks)
      .join("path")
      .attr("d", ([, rowScores]) => line(rowScores.roc))
      .attr("fill", "none")
      .attr("stroke-width", 1.5)
      .attr("stroke", ([task]) => tasks.getColor(task))
      .append("title")
      .text(([task]) => task);
  }

  function drawBreakdown(addCard, groupTitle, rows, titles, belongsTo) {
    const columns = Object.entries(titles).map(([key, title]) => ({
      title,
      value: ([, rowScores]) => rowScores[key],
    }));
    const card = addCard(`By ${groupTitle}`, "select a row to play its errors", false);
    cards.addTable(
      card,
      [{ title: groupTitle, value: ([name]) => name }, ...columns],
      rows,
      ([name]) => showErrors(`Errors of ${name}`, (interval) => belongsTo(interval, name)),
    );
  }

  function drawRecordings(addCard) {
    const createPercentColumn = (title, getFraction) => ({
      title,
      unit: "%",
      value: (index) => (getFraction(index) ?? null) && 100 * getFraction(index),
      text: (value) => formatPercent(value / 100),
    });
    const columns = [
      { title: "recording", value: (index) => DATA.recordings[index].name },
      { title: "surgeon", value: (index) => DATA.recordings[index].surgeon || null },
      createPercentColumn("accuracy", getAccuracy),
      { ...createPercentColumn("confidence", computeMeanConfidence), csvTitles: ["certainty"] },
    ];
    cards.addTable(
      addCard("Each recording", "select a row to play its errors"),
      columns,
      scoredIndices,
      (index) =>
        showErrors(
          `Errors in ${DATA.recordings[index].name}`,
          (interval) => interval.index === index,
        ),
    );
  }

  function draw() {
    const addCard = cards.createCardFactory("#evaluation", scoredIndices);
    if (scores) drawHeadlines(addCard);
    if (scores?.tasks) {
      const getGroup = (index) => scores.recordings[DATA.recordings[index].name]?.group;
      drawConfusion(addCard);
      drawRoc(addCard);
      drawBreakdown(
        addCard,
        scores.split,
        scores.groups,
        scores.titles.groups,
        ({ index }, name) => getGroup(index) === name,
      );
      drawBreakdown(
        addCard,
        "task",
        scores.tasks,
        scores.titles.tasks,
        ({ predicted, actual }, name) => [predicted, actual].includes(name),
      );
    }
    if (isNamed) drawRecordings(addCard);
    const ribbons = scoredIndices.map((index) => ({
      index,
      tracks: [
        { name: "predicted", spans: getPredictedSpans(index) },
        { name: "true", spans: toSpans(DATA.recordings[index].truth) },
      ],
    }));
    cards.addRibbons(
      addCard(
        "Predicted above, true below",
        "a click, or ← → and Enter, opens the recording at that time",
      ),
      ribbons,
    );
  }

  return { draw, getAccuracy, isAvailable: scoredIndices.length > 0 };
})();
