// What the Python side answers. A number that JSON lacks is "NaN", "Infinity" or "-Infinity".

type Value = number | string | null;
type Query = Record<string, string | string[] | undefined>;
type Range2 = [number, number];

interface Ranking {
  metric: string;
  mode: "min" | "max";
  by: "best" | "last";
}

interface Row {
  key: string;
  /** Its name or id, and that with the params that tell it from other runs. */
  label: string;
  legend: string;
  id: string;
  job: string;
  state: string;
  /** `view.outcome`, and why it is that. */
  outcome: string;
  reason: string | null;
  /** Its alerts, counted by kind. */
  alerts: string;
  /** The alert that needs attention, up to a time or for as long as it lasts. */
  attention: { text: string; until: number | null } | null;
  /** Its end, or its last sign of life. */
  last_seen: number;
  /** Whether its outcome lets it lead. */
  eligible: boolean;
  /** Whether it surely goes on. A log that was written a moment ago may have ended. */
  live: boolean;
  step: number | null;
  total_steps: number | null;
  started: number;
  duration: number;
  /** One for each of the table's `params`, and for each of its `columns`. */
  params: (string | null)[];
  values: Value[];
  /** Each column's last value, where that is NaN or infinite and the column shows another. */
  broken: Value[];
  score: number | null;
  configuration: string;
  /** The places of its media in the table's `media`. */
  media: number[];
  /** Its `train/batch_` metrics whose curves are those of the epochs. */
  repeats: string[];
  /** Changes when the run logs or changes its state. */
  version: string;
}

interface Table {
  version: string;
  /** Changes when a run ends. */
  ended: string;
  locations: string[];
  /** Why a location could not be read, and what the readers warned of. */
  errors: string[];
  warnings: string[];
  total: number;
  jobs: [string, number][];
  job: string;
  /** The filter's tests that are not applied, each with the reason. */
  unapplied: [string, string][];
  /** The jobs of running runs that are not among the rows, with their number. */
  elsewhere: [string, number][];
  objective: Ranking | null;
  /** The key of the best single run that is eligible. */
  leader: string | null;
  notes: string[];
  params: string[];
  columns: string[];
  /** Which of a run's values each column shows. */
  kinds: ("min" | "max" | "last")[];
  metrics: string[];
  /** Each name of media, with its kind. */
  media: [string, string][];
  /** The metrics that can share a chart, by phase. */
  overlays: Record<string, string>[];
  suggested: string[];
  palette: string[];
  rows: Row[];
}

interface Points {
  x: number[];
  /** Null where the value is NaN or infinite. */
  y: (number | null)[];
  /** By index, the values that `y` cannot hold. */
  exact: Record<number, Value>;
}

/** One run's curve, or the mean of a configuration's `runs` with its band. */
interface Line extends Points {
  runs: string[];
  raw: Points | null;
  /** How many of `runs` count. */
  n: number;
  /** Its edges have the line's `x`. */
  band: [Points, Points] | null;
  resumes: number[];
  /** Each alert's place on the x axis, and its message. */
  alerts: [number, string][];
}

interface Curves {
  lines: Line[];
  /** Where to end the y axis, so that spikes do not flatten the rest. */
  limits: [number | null, number | null] | null;
  no_history: string | null;
}

interface Look {
  label: string;
  colour: string;
  dash: string;
}

/** The metrics of one chart, each after its phase. One that is alone has no phase. */
type Panel = [string, string][];

/** A line as a chart shows it. */
interface Drawn {
  metric: string;
  line: Line;
  look: Look;
  limits: Curves["limits"];
}

/** A configuration's result, on one task or over all. */
interface Result {
  n: number;
  mean: number | null;
  sd: number | null;
  interval: Range2 | null;
  contender: boolean | null;
  gap: number | null;
  gap_interval: Range2 | null;
}

interface Group extends Result {
  name: string;
  params: (string | null)[];
  runs: string[];
  values: number[];
  /** One for each of the comparison's `tasks`. */
  tasks: Result[];
  /** The runs that count, on each task. */
  counted: string;
  is_baseline: boolean;
  /** A test that makes it the baseline. */
  test: string;
  failed: number;
  diverged: number;
  incomplete: number;
  pruned: number;
  running: number;
}

interface Comparison {
  objective: Ranking;
  stat: string;
  confidence: number;
  group_by: string[];
  over: string[];
  tasks: string[];
  groups: Group[];
  lead: "clear" | "noise" | "unknown" | "alone";
  notes: string[];
  verdict: string;
}

interface Importances {
  shares: [string, number][];
  notes: string[];
  verdict: string;
}

interface RunDetail {
  media: Table["media"];
  row: Row;
  note: string | null;
  params: [string, string][];
  labels: [string, string][];
  provenance: [string, string][];
  parent: { job: string; run_id: string; step: number } | null;
  alerts: {
    kind: string;
    level: string;
    message: string;
    step: number | null;
    time: number;
    stack: string | null;
  }[];
  time_spent: { total: number; goodput: number; parts: [string, number][] } | null;
  attempts: {
    number: number;
    start: number;
    end: number;
    resume_step: number | null;
    last_step: number | null;
    state: string | null;
    error: { type: string; message: string } | null;
  }[];
  metrics: {
    name: string;
    last: Value;
    step: number;
    count: number;
    timing: boolean;
    mode: string | null;
    best: number | null;
    best_step: number | null;
  }[];
}

interface Difference {
  rows: [Row, Row];
  sections: [string, [string, string | null, string | null][]][];
  metrics: {
    metric: string;
    mode: string | null;
    a: Value;
    b: Value;
    shared_steps: number | null;
    parting: { step: number } | null;
  }[];
  notes: string[];
  verdict: string;
}

interface Answers {
  runs: Table | null;
  curves: Curves;
  media: MediaSeries;
  item: MediaItems;
  compare: Comparison;
  paper: { text: string };
  importance: Importances;
  run: RunDetail;
  diff: Difference;
  csv: { header: string; lines: [string, string][] };
}

/** What a report holds in place of a server. */
interface Stored {
  made: number;
  media_note: string;
  axes: string[];
  weights: number[];
  notes: string[];
  answers: [string, Query, unknown][];
}

interface MediaRun {
  key: string;
  label: string;
  colour: string;
  version: string;
}

/** One name in one run: the steps that can be shown, of `total`. */
interface MediaSeries {
  steps: number[];
  total: number;
  map: HeatMap | null;
}

/** A column for each step, from `low` up to `high`, in hundredths of its fullest row. */
interface HeatMap {
  low: number;
  high: number;
  columns: number[][];
  about: string[];
  nonfinite: number[];
}

interface Picture {
  image: string;
  caption: string | null;
}

type TableCell = Value | boolean | Picture | { number: string };

interface LoggedTable {
  columns: string[];
  rows: TableCell[][];
}

/** `cut` counts the characters that are left out. */
type MediaItem = Picture | LoggedTable | { text: string; cut: number } | { fault: string };

/** A page, of at most `size`, of the items of one step. */
interface MediaItems {
  items: MediaItem[];
  total: number;
  size: number;
}

interface NotebookMedia {
  panels: { name: string; kind: string; runs: MediaRun[] }[];
  note: string;
  answers: Stored["answers"];
}

interface View {
  element: HTMLElement;
  update(table: Table): void;
}

interface PlotElement extends HTMLElement {
  layout?: { xaxis: { range: Range2 }; yaxis: { range: Range2 } };
  on(event: string, listener: (change: Record<string, unknown>) => void): void;
}

interface PlotlyApi {
  react(element: HTMLElement, traces: object[], layout: object, config: object): Promise<unknown>;
  purge(element: HTMLElement): void;
}

declare var Plotly: PlotlyApi;
