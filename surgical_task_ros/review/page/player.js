// Playback of the current recording, with or without a video as its clock.
"use strict";

// Each recording's curves are in a separate script, which is loaded on first use.
const curves = (() => {
  const loaded = new Map();
  const requested = new Set();
  const decodeBase64 = (text) => Uint8Array.from(atob(text), (char) => char.charCodeAt(0));
  const decodeFloats = (text) => (text ? new Float32Array(decodeBase64(text).buffer) : null);
  const decodeCurves = (lines) =>
    lines.map(([name, text]) => ({ name, values: decodeBase64(text) }));
  return {
    get(index) {
      const url = DATA.recordings[index].curves;
      if (url && !requested.has(url)) {
        requested.add(url);
        d3.select("body").append("script").attr("src", url);
      }
      return loaded.get(DATA.recordings[index].name);
    },
    // Called by that script. `travel` is the path length in meters per step, summed over the arms.
    // `forecast` has two numbers per step: the index of the next task, and the seconds until it.
    receive(name, { rate, probabilities, kinematics, travel, forecast }) {
      loaded.set(name, {
        rate,
        probabilities: decodeCurves(probabilities),
        kinematics: decodeCurves(kinematics),
        travel: decodeFloats(travel),
        forecast: decodeFloats(forecast),
      });
      events.call("media");
    },
  };
})();

const player = (() => {
  const video = document.querySelector("#video");
  let index = 0;
  let time = 0;
  let isPlaying = false;
  let stopTime = Infinity;
  let seekTarget = null;
  let frameRequestId = 0;
  const hasVideo = () => video.hasAttribute("src") && !video.error;

  function advance(previousMs) {
    frameRequestId = requestAnimationFrame((nowMs) => {
      // Kinematics may outlast the video.
      if (hasVideo() && !video.ended) time = seekTarget ?? video.currentTime;
      else time += Math.max(0, nowMs - previousMs) / 1000;
      const endTime = Math.min(stopTime, player.recording.duration);
      if (time >= endTime) {
        const isSpanEnd = time >= stopTime;
        time = endTime;
        player.play(false);
        // A span excludes its end, and the video has already run past it.
        if (isSpanEnd) player.seek(endTime - 2 * TOLERANCE_S);
      } else advance(nowMs);
      events.call("time");
    });
  }

  // While scrubbing, seeks only to the latest target, once the previous seek has finished.
  function seekVideo() {
    if (seekTarget === null || video.seeking || !video.readyState) return;
    video.currentTime = seekTarget;
    seekTarget = null;
  }

  function describeVideoProblem() {
    const { hasVideo: hasVideoSource, preview, previewError } = player.recording;
    if (!hasVideoSource) return "This recording has no video.";
    if (previewError) return `No preview: ${previewError}`;
    if (!preview) return "Preparing a preview…";
    return video.error ? "The video cannot be played. If it has moved, reload the page." : "";
  }

  function showVideo() {
    const { hasVideo: hasVideoSource, preview } = player.recording;
    if (hasVideoSource && !preview) backend.requestPreview(index, true);
    if (preview !== video.getAttribute("src")) {
      d3.select(video).attr("src", preview).node().load();
      seekTarget = time;
      if (isPlaying) player.play(true, stopTime);
    }
    const reason = describeVideoProblem();
    video.hidden = Boolean(reason);
    d3.select("#no-video").property("hidden", !reason).text(reason);
  }

  video.onseeked = video.onloadedmetadata = seekVideo;
  video.onerror = showVideo;
  events.on("media.player", showVideo);

  return {
    get index() {
      return index;
    },
    get recording() {
      return DATA.recordings[index];
    },
    get time() {
      return time;
    },
    get isPlaying() {
      return isPlaying;
    },
    open(recordingIndex, startTime = 0) {
      this.play(false);
      index = recordingIndex;
      showVideo();
      events.call("recording");
      this.seek(startTime);
    },
    seek(targetTime) {
      seekTarget = time = Math.max(0, Math.min(this.recording.duration, targetTime));
      if (time >= stopTime) stopTime = Infinity;
      if (hasVideo()) seekVideo();
      events.call("time");
    },
    play(shouldPlay, newStopTime = Infinity) {
      cancelAnimationFrame(frameRequestId);
      isPlaying = shouldPlay;
      if (shouldPlay && time >= this.recording.duration) this.seek(0);
      stopTime = newStopTime;
      if (shouldPlay) advance(performance.now());
      // Pausing before playback has started rejects the promise.
      if (shouldPlay && hasVideo() && !(time >= video.duration)) video.play().catch(() => {});
      else video.pause();
      events.call("time");
    },
  };
})();
