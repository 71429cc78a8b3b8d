// A grid that plays a query and its matches in step.
"use strict";

// `root` contains `.transport` and `.matches`. Each of `clips`, the query first, is {name, start,
// end, distance, alignment}, where `alignment` has pairs of times in the query and in the clip.
// `getVideo(clip)` returns {url, startTime} or nothing, and `getCurves(clip)` a list of {name,
// values} from 0 to 1 over the clip. Both are called again by `refresh`.
function createMatchGrid(root, clips, { getVideo, getCurves }) {
  const MAX_DRIFT_S = 0.3;
  const LOOK_AHEAD_S = 0.4; // A video's rate is set to reach its aligned time by then.
  const MAX_LOOP_S = 30; // A longer query plays faster.
  const [query] = clips;
  const speed = Math.min(8, Math.max(1, (query.end - query.start) / MAX_LOOP_S));
  let time = query.start;
  let isPlaying = false;
  let frameRequestId = 0;

  const transport = root.select(".transport").text("");
  const playButton = transport.append("button").attr("class", "primary");
  const slider = transport.append("input").attr("type", "range").attr("aria-label", "Time");
  slider.attr("min", query.start).attr("max", query.end).attr("step", "any");
  const tiles = root.select(".matches").text("").selectAll().data(clips).join("figure");
  tiles.append("video").property("muted", true).attr("playsinline", "");
  const plots = tiles.append("svg").attr("viewBox", "0 0 1 1").attr("preserveAspectRatio", "none");
  plots.append("g");
  plots.append("line").attr("y2", 1);
  const captions = tiles.append("figcaption").append("label");
  captions.append("b").text((clip, rank) => `${rank ? `${rank}.` : "Query:"} ${clip.name}`);
  captions.append("small").text(({ start, end, distance }, rank) => {
    const interval = `${formatTime(start)} to ${formatTime(end)}`;
    return rank ? `${interval}, distance ${distance.toFixed(2)}` : interval;
  });

  function toClipTime({ alignment }, queryTime) {
    if (!alignment?.length) return Math.min(queryTime, query.end);
    return d3.scaleLinear(...d3.transpose(alignment)).clamp(true)(queryTime);
  }

  function synchronizeVideo(video, clip) {
    const source = getVideo(clip);
    if (!source || !video.readyState || video.seeking) return;
    const target = toClipTime(clip, time) - source.startTime;
    if (Math.abs(video.currentTime - target) > (isPlaying ? MAX_DRIFT_S * speed : 0.01))
      video.currentTime = target;
    const next = toClipTime(clip, time + LOOK_AHEAD_S * speed) - source.startTime;
    video.playbackRate = Math.max(0.1, Math.min(16, (next - video.currentTime) / LOOK_AHEAD_S));
    // Pausing before playback has started rejects the promise.
    if (isPlaying && video.paused && !video.ended) video.play().catch(() => {});
    else if (!isPlaying) video.pause();
  }

  function draw() {
    playButton.text(isPlaying ? "Pause" : "Play");
    slider.property("value", time);
    const getFraction = (clip) => (toClipTime(clip, time) - clip.start) / (clip.end - clip.start);
    plots.select("line").attr("x1", getFraction).attr("x2", getFraction);
    tiles.select("video").each((clip, index, videos) => synchronizeVideo(videos[index], clip));
  }

  function advance(previousMs) {
    frameRequestId = requestAnimationFrame((nowMs) => {
      time += (speed * Math.max(0, nowMs - previousMs)) / 1000;
      if (time > query.end) time = query.start;
      draw();
      advance(nowMs);
    });
  }

  function play(shouldPlay) {
    cancelAnimationFrame(frameRequestId);
    isPlaying = shouldPlay;
    if (shouldPlay) advance(performance.now());
    else for (const video of tiles.select("video")) video.pause();
    draw();
  }

  function refresh() {
    tiles.select("video").each(function (clip) {
      const url = getVideo(clip)?.url;
      this.hidden = !url;
      if (url && url !== this.getAttribute("src")) this.src = url;
    });
    const toPath = ({ values }, row, paths) =>
      d3.line(
        (_, step) => step / Math.max(1, values.length - 1),
        (value) => (row + 0.95 - 0.9 * Math.min(1, value)) / paths.length,
      )(values);
    const paths = plots.select("g").selectAll("path").data(getCurves).join("path");
    paths.attr("d", toPath).attr("stroke", (_, row) => d3.schemeTableau10[row % 10]);
    paths
      .text("")
      .append("title")
      .text(({ name }) => name);
    plots.attr("hidden", (clip) => (getCurves(clip).length ? null : ""));
  }

  playButton.on("click", () => play(!isPlaying));
  slider.on("input", ({ target }) => {
    time = target.valueAsNumber;
    play(false);
  });
  tiles.select("video").on("loadedmetadata seeked", () => isPlaying || draw());
  refresh();
  play(true);
  return {
    captions,
    refresh,
    close() {
      play(false);
      for (const video of tiles.select("video")) d3.select(video).attr("src", null).node().load();
    },
  };
}
