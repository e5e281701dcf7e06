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
  /** @type {Omit<Points, "exact">} */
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
 * @param {Range2} range In powers of ten.
 */
function logTicks([low, high]) {
  return { tickformat: ".4~g", ...(high - low > 0.9 && high - low < 2.7 && { dtick: "D2" }) };
}

/**
 * The values in view, with those at which the line crosses the view's edges.
 * @param {Points} points
 * @param {Range2} view
 * @param {boolean} log Then they are powers of ten.
 */
function heights({ x, y }, [start, stop], log) {
  const scaled = y.map((value) => (value === null ? Number.NaN : log ? Math.log10(value) : value));
  const found = scaled.filter((_, i) => start <= x[i] && x[i] <= stop);
  for (const edge of [start, stop]) {
    const i = x.findIndex((each, at) => x[at - 1] < edge && edge < each);
    const share = (edge - x[i - 1]) / (x[i] - x[i - 1]);
    found.push(scaled[i - 1] + share * (scaled[i] - scaled[i - 1]));
  }
  return found.filter(Number.isFinite);
}

/**
 * The range of y that fits what is in view, in powers of ten for a log scale.
 * @param {Drawn[]} drawn
 * @param {Range2 | null} view
 * @param {boolean} log
 * @returns {Range2}
 */
export function fitted(drawn, view, log) {
  let [low, high] = [Infinity, -Infinity];
  for (const { line, limits } of drawn) {
    const [least, most] = [-Infinity, Infinity].map((open, end) => {
      const limit = limits?.[end] ?? null;
      return limit === null ? open : log ? Math.log10(limit) : limit;
    });
    for (const points of [line, line.raw ?? [], line.band ?? []].flat()) {
      for (const height of heights(points, view ?? [-Infinity, Infinity], log)) {
        const cut = Math.min(Math.max(height, least), most);
        [low, high] = [Math.min(low, cut), Math.max(high, cut)];
      }
    }
  }
  if (low > high) return view ? fitted(drawn, null, log) : [0, 1];
  const margin = (high - low) / 16 || (log ? 0.5 : Math.abs(high) / 2 || 1);
  return [low - margin, high + margin];
}

/**
 * @param {Line} line
 * @param {Look} look
 * @param {{log: boolean, rising: boolean, foot: number}} axes `rising` is whether x only goes back
 *   at a restart, and `foot` is the lower end of y.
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
    // A log scale has no place for an edge that is 0 or less, so there the band runs to the axis.
    const floor = axes.log ? 10 ** axes.foot : -Infinity;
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
  const alerts = line.alerts.map(([at]) => at);
  /** @type {[number[], (number | null)[], object, string][]} */
  const marks = [
    [alone.map((i) => x[i]), alone.map((i) => y[i]), { size: 7 }, "y"],
    [gaps, gaps.map(() => 1), { symbol: "x", size: 8 }, "y2"],
    [line.resumes, line.resumes.map(() => 0), { symbol: "triangle-up", size: 10 }, "y2"],
    [alerts, alerts.map(() => 1), { symbol: "triangle-down", size: 10 }, "y2"],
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
 * @param {{width: number, height: number, log: boolean, axis: string, isBytes: boolean,
 *   x: Range2 | null, y: Range2}} options `x` is the zoom.
 */
export function layout(lines, { width, height, log, axis: along, isBytes, x, y }) {
  const axis = { gridcolor: GRID, zeroline: false, showline: false };
  // The axis also takes in the marks, which may lie far from a short line.
  const places = lines.map((line) => [...line.x, ...line.resumes, ...line.alerts.map(([x]) => x)]);
  const ends = places.flatMap((each) => [Math.min(...each), Math.max(...each)]);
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
      ...(log && logTicks(y)),
      nticks: 7,
      visible: lines.some((line) => line.y.some((value) => value !== null)),
      range: [...y],
    },
    // For the marks along the top and the bottom.
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
  };
}
