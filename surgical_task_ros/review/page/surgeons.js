// The Surgeons tab: a comparison of the surgeons' cases.
"use strict";

const drawSurgeons = (() => {
  const { createTimeColumn, createLengthColumn } = measures;
  const ROW_HEIGHT = 26;
  const createMedianGetter =
    (value) =>
    ([, cases]) =>
      d3.median(cases, value);

  const formatRecordingNames = (cases) =>
    cases.map(({ index }) => DATA.recordings[index].name).join("; ");

  function openProcedure({ index }) {
    player.open(index);
    showTab("procedure");
  }

  function drawTimes(card, surgeons) {
    const axisTop = (surgeons.length + 1) * ROW_HEIGHT;
    const svg = cards.addFigure(card, axisTop + cards.TIME_AXIS_HEIGHT);
    const maxSeconds = d3.max(surgeons, ([, cases]) => d3.max(cases, (row) => row.seconds));
    const x = d3.scaleLinear([0, maxSeconds], [cards.NAME_COLUMN_WIDTH, cards.WIDTH - 20]).nice();
    cards.addTimeAxis(svg, x, axisTop, "total time of each case, and the median");
    cards.addText(svg, 0, ROW_HEIGHT - 8, "surgeon").attr("font-weight", 600);
    surgeons.forEach(([surgeon, cases], rowIndex) => {
      const y = (rowIndex + 1.5) * ROW_HEIGHT;
      cards.addName(svg, y + 4, surgeon);
      const medianMarker = svg.append("rect").attr("width", 2).attr("height", 20);
      medianMarker.attr("x", x(d3.median(cases, (row) => row.seconds)) - 1).attr("y", y - 10);
      svg
        .selectAll(null)
        .data(cases)
        .join("circle")
        .attr("cx", (row) => x(row.seconds))
        .attr("cy", y)
        .attr("r", 6)
        .attr("fill", "#4c9affaa")
        .call(cards.bindAction, openProcedure)
        .append("title")
        .text(({ index, seconds }) => `${DATA.recordings[index].name}: ${formatTime(seconds, 0)}`);
    });
  }

  return () => {
    const getSurgeon = ({ index }) => DATA.recordings[index].surgeon;
    const allCases = measures.measureAll().filter(getSurgeon);
    const surgeons = d3.groups(allCases, getSurgeon).sort(([a], [b]) => compareNaturally(a, b));
    const indices = allCases.map(({ index }) => index);
    const addCard = cards.createCardFactory("#surgeons", indices);
    const totalsCard = addCard("Surgeons", "medians of their cases");
    measures.addSource(totalsCard, indices, drawSurgeons);
    if (!allCases.length)
      return totalsCard.append("p").text("None of their recordings is labeled yet.");
    const columns = [
      { title: "surgeon", value: ([surgeon]) => surgeon },
      { title: "cases", value: ([, cases]) => cases.length },
      createTimeColumn(
        "total time",
        createMedianGetter((row) => row.seconds),
      ),
      createLengthColumn(
        "path",
        createMedianGetter((row) => row.path),
      ),
      createTimeColumn(
        "idle",
        createMedianGetter((row) => row.idle),
      ),
      {
        title: "predicted cases",
        value: ([, cases]) => d3.sum(cases, (row) => row.isPredicted),
        isCsvOnly: true,
      },
      { title: "recordings", value: ([, cases]) => formatRecordingNames(cases), isCsvOnly: true },
    ];
    cards.addTable(totalsCard, columns, surgeons);
    drawTimes(addCard("Total time", "a dot for each case, and the median"), surgeons);
    const names = [...new Set(allCases.flatMap((row) => [...row.tasks.keys()]))].sort(
      compareNaturally,
    );
    const surgeonColumns = surgeons.map((group) =>
      createTimeColumn(group[0], (task) =>
        createMedianGetter((row) => row.tasks.get(task)?.seconds ?? 0)(group),
      ),
    );
    const tasksCard = addCard("Time in each task", "the median of each surgeon’s cases");
    cards.addTable(tasksCard, [{ title: "task", value: (task) => task }, ...surgeonColumns], names);
  };
})();
