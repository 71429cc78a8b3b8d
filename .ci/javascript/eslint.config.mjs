import js from "@eslint/js";
import globals from "globals";

// The page's scripts are classic scripts, which share these globals.
const sharedGlobals = `
  DATA d3
  compareNaturally formatPercent formatCount formatTime truncateText showNotice
  download downloadCsv unescapeFormula
  UNLABELED MIN_SPAN_S TOLERANCE_S MANUAL ACCEPTED MODEL toSpans isTask isPredicted isOverlapping
  getDuration containsTime getSpanKey asManual getUncertainty withUncertainty getConfidence
  subtractSpans normalizeSpans joinAdjacent findGapNeighbors assignLanes moveSpan alignSpans
  computeTaskOverlaps
  listTasks isCorrected deriveByModel absorbPoints acceptPredictions renameTask
  mergeEntries labelCsv taskSettings
  events store createBrowserBackend createServerBackend backend tasks labelFiles hierarchy
  curves player editor timeline describeSpan dragging playlist panels computeMeanConfidence
  cards measures drawProcedure drawSurgeons evaluation showTab
  CLIPS createMatchGrid similar drawGroups
`;

export default [
  { ignores: ["**/*.min.js"] },
  js.configs.recommended,
  {
    files: ["**/*.js"],
    languageOptions: {
      sourceType: "script",
      globals: {
        ...globals.browser,
        ...Object.fromEntries(sharedGlobals.match(/\w+/g).map((name) => [name, "readonly"])),
      },
    },
    rules: {
      eqeqeq: "error",
      "no-redeclare": ["error", { builtinGlobals: false }],
      "no-unused-vars": ["error", { vars: "local" }],
      "no-var": "error",
      "one-var": ["error", { initialized: "never" }],
      "prefer-const": "error",
    },
  },
];
