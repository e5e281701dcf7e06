// Curves in Plotly's terms. Plotly reads markup in text, so it is given no name of any kind.

import { duration } from "./format.js";

export const MARGIN = { l: 58, r: 14, t: 12, b: 26 };

export const CONFIG = { displayModeBar: false, doubleClick: "autosize", showTips: false };

const GRID = "rgba(128, 138, 150, 0.18)";
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];

/**
 * With a gap where a log scale has no place for a value, and where a restart goes back.
 * @param {Points} points
 * @param {{log: boolean, rising: boolean}} axes
 */
function drawable({ x, y }, { log, rising }) {
  /** @type {Points} */
  const points = { x: [], y: [] };
  y.forEach((value, i) => {
    if (rising && x[i] < x[i - 1]) {
      points.x.push(x[i]);
      points.y.push(null);
    }
    points.x.push(x[i]);
    points.y.push(log && value !== null && value <= 0 ? null : value);
  });
  return points;
}

/**
 * Plotly labels every digit of a short log axis, and the labels collide.
 * @param {Line[]} lines
 * @param {Range2 | null} zoom In powers of ten.
 */
function logTicks(lines, zoom) {
  const values = lines.flatMap((line) => line.y.flatMap((y) => (y && y > 0 ? y : [])));
  const ratio =
    values.reduce((a, b) => Math.max(a, b), 0) / values.reduce((a, b) => Math.min(a, b), Infinity);
  const decades = zoom ? zoom[1] - zoom[0] : Math.log10(ratio);
  return { tickformat: ".4~g", ...(decades > 0.8 && decades < 2.5 && { dtick: "D2" }) };
}

/**
 * @param {Line} line
 * @param {Look} look
 * @param {{log: boolean, rising: boolean}} axes `rising` is whether x only goes back at a restart.
 * @returns {object[][]} What is drawn behind all the lines, and the line.
 */
export function traces(line, look, axes) {
  const stroke = { color: look.colour, dash: look.dash, width: 1.75 };
  const behind = [];
  if (line.raw) {
    const faint = { mode: "lines", line: { ...stroke, width: 1 }, opacity: 0.2 };
    behind.push({ ...drawable(line.raw, axes), ...faint });
  }
  if (line.band) {
    const [low, high] = line.band;
    const xs = [...high.x, ...low.x.toReversed()];
    const ys = [...high.y, ...low.y.toReversed()];
    const known = [...ys.keys()].filter((index) => ys[index] !== null);
    const floor = axes.log ? Math.min(...ys.flatMap((y) => (y && y > 0 ? y : []))) : -Infinity;
    const outline = {
      x: known.map((i) => xs[i]),
      y: known.map((i) => Math.max(ys[i] ?? 0, floor)),
    };
    behind.push({ ...outline, mode: "none", fill: "toself", fillcolor: `${look.colour}2e` });
  }
  const { x, y } = drawable(line, axes);
  /** @type {object[]} */
  const front = [{ x, y, mode: "lines", line: stroke }];
  // A point with no neighbour makes no line.
  const alone = [...y.keys()].filter((i) => y[i] !== null && y[i - 1] == null && y[i + 1] == null);
  // A stretch of NaNs is marked at its ends.
  const gaps = line.x.filter(
    (_, i) => line.y[i] === null && (line.y[i - 1] !== null || line.y[i + 1] !== null),
  );
  /** @type {[number[], (number | null)[], object, string][]} */
  const marks = [
    [alone.map((i) => x[i]), alone.map((i) => y[i]), { size: 7 }, "y"],
    [gaps, gaps.map(() => 1), { symbol: "x", size: 8 }, "y2"],
    [line.resumes, line.resumes.map(() => 0), { symbol: "triangle-up", size: 10 }, "y2"],
  ];
  for (const [places, heights, shape, yaxis] of marks.filter(([at]) => at.length)) {
    const marker = { color: look.colour, ...shape };
    front.push({ x: places, y: heights, yaxis, mode: "markers", marker, cliponaxis: false });
  }
  if (gaps.length > 1) {
    // A dotted line joins the ends of a stretch, which would otherwise look like two single NaNs.
    const inGaps = { x: line.x, y: line.y.map((value) => (value === null ? 1 : null)) };
    const dotted = { mode: "lines", line: { ...stroke, dash: "2px,3px", width: 2 }, opacity: 0.8 };
    behind.push({ ...inGaps, ...dotted, yaxis: "y2" });
  }
  return [behind, front];
}

/**
 * @param {Range2} range In seconds.
 * @param {number} width
 */
function timeTicks([start, stop], width) {
  const least = ((stop - start) * 90) / width;
  if (least < 0.5) return { ticksuffix: "s" };
  const step = TIME_STEPS.find((each) => each >= least) ?? Math.ceil(least / 86400) * 86400;
  const tickvals = [];
  for (let at = Math.max(Math.ceil(start / step), 0) * step; at <= stop; at += step)
    tickvals.push(at);
  return { tickvals, ticktext: tickvals.map(duration) };
}

/**
 * @param {Line[]} lines
 * @param {Curves["limits"] | undefined} limits
 * @param {{width: number, height: number, log: boolean, axis: string, isBytes: boolean,
 *   x: Range2 | null, y: Range2 | null}} options `x` and `y` are the zoom.
 */
export function layout(lines, limits, { width, height, log, axis: along, isBytes, x, y }) {
  const axis = { gridcolor: GRID, zeroline: false, showline: false };
  const ends = lines.flatMap((line) => [Math.min(...line.x), Math.max(...line.x)]);
  const [start, stop] = x ?? [Math.min(...ends), Math.max(...ends)];
  return {
    width,
    height,
    margin: { ...MARGIN, pad: 4 },
    showlegend: false,
    hovermode: false,
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    font: { family: "inherit", size: 11 },
    xaxis: {
      ...axis,
      type: "linear",
      exponentformat: "SI",
      ...(along === "time" && timeTicks([start, stop], width)),
      // There is no step 1.5.
      ...(along === "step" && stop - start < 8 && { dtick: 1 }),
      ...(x ? { range: [...x] } : { autorange: true }),
    },
    yaxis: {
      ...axis,
      type: log ? "log" : "linear",
      exponentformat: isBytes ? "SI" : "e",
      ...(log && logTicks(lines, y)),
      nticks: 7,
      visible: lines.some((line) => line.y.some((value) => value !== null)),
      autorangeoptions: { clipmin: limits?.[0], clipmax: limits?.[1] },
      ...(y ? { range: [...y] } : { autorange: true }),
    },
    // For the marks along the top and the bottom.
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
  };
}
