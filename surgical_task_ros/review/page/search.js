// The page that `search --out` writes. Each video is only its clip.
"use strict";

createMatchGrid(d3.select("body"), CLIPS, {
  getVideo: ({ video, start }) => video && { url: video, startTime: start },
  getCurves: ({ curves }) => curves,
});
