// The Groups tab: groups of recordings side by side for each task, from `report --group-by`.
"use strict";

const drawGroups = (() => {
  const MEASURES = [
    ["seconds", "Time", "of a span, in seconds", 1],
    ["path", "Path length", "of all tools in a span, in meters", 3],
    ["smoothness", "Smoothness", "spectral arc length of the speed; nearer 0 is smoother", 2],
    ["distance", "Distance to the reference", "to its other operators' nearest spans", 2],
  ];

  return () => {
    const { column, reference, spans } = DATA.groups;
    const groups = [...new Set(spans.map((span) => span.group))].sort(compareNaturally);
    const byTask = d3.groups(spans, (span) => span.task).sort(([a], [b]) => compareNaturally(a, b));
    const addCard = cards.createCardFactory("#groups", [...new Set(spans.map((s) => s.index))]);
    const select = (rows, group) => rows.filter((span) => span.group === group);
    const counts = groups.map((group) => ({
      title: group,
      value: ([, rows]) => select(rows, group).length,
      text: String,
    }));
    const taskColumn = { title: "task", value: ([task]) => task };
    const card = addCard(`Spans by ${column}`, `the reference group is ${reference}`);
    card.append("p").text("These figures are of the labels that the page was written with.");
    cards.addTable(card, [taskColumn, ...counts], byTask);
    for (const [key, title, description, decimals] of MEASURES) {
      if (spans.every((span) => span[key] === null)) continue;
      const medians = groups.map((group) => ({
        title: group,
        value: ([, rows]) => d3.median(select(rows, group), (span) => span[key]),
        text: (value) => value.toFixed(decimals),
      }));
      cards.addTable(addCard(title, `median ${description}`), [taskColumn, ...medians], byTask);
    }
  };
})();
