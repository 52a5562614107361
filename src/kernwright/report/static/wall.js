"use strict";
// Timing real solves in the page, beside kernwright's measured curve.
{
  const MOST_ROWS = 3200, SLICE_MS = 30;
  const { exact, columns } = setup.timings;
  const frame = new Frame(find("wall")), cursor = frame.cursor(), dots = frame.dots("dot orange", 4.5);
  const slider = find("rows"), timed = new Map();
  const chosenRows = () => Number((100 * 10 ** (slider.valueAsNumber / 10)).toPrecision(2));

  const inUnits = (value, units) => {
    const [size, name] = units.filter(([least]) => value >= least).pop() ?? units[0];
    return `${rounded(Number((value / size).toPrecision(2)))} ${name}`;
  };
  const duration = (seconds) => inUnits(seconds, [[1e-3, "ms"], [1, "s"], [60, "min"], [3600, "hours"], [86400, "days"]]);
  const size = (bytes) => inUnits(bytes, [[1e3, "kB"], [1e6, "MB"], [1e9, "GB"], [1e12, "TB"]]);

  /** Between measurements, a straight line on the log scales; past the last one, n³. */
  function ourSeconds(n) {
    const { rows, seconds } = exact, k = rows.findIndex((measured, i) => i > 0 && measured >= n);
    if (k < 0) return seconds.at(-1) * (n / rows.at(-1)) ** 3;
    return seconds[k - 1] * (seconds[k] / seconds[k - 1]) ** (Math.log(n / rows[k - 1]) / Math.log(rows[k] / rows[k - 1]));
  }

  /** Seconds of work for one solve, done in slices so that the page stays alive; null if the slider moved on. */
  async function timeSolve(n, isWanted) {
    const x = Float64Array.from({ length: n * columns }, normal), y = Array.from({ length: n }, normal), factor = [];
    const entry = (i, j) => {
      let distance = 0;
      for (let k = 0; k < columns; k++) distance += (x[i * columns + k] - x[j * columns + k]) ** 2;
      return Math.exp(-distance / (2 * columns));
    };
    let spent = 0, start = performance.now();
    for (const row of factorRows(n, entry, 1)) {
      factor.push(row);
      if (performance.now() - start < SLICE_MS) continue;
      spent += performance.now() - start;
      await new Promise((resume) => setTimeout(resume));
      if (!isWanted()) return null;
      start = performance.now();
    }
    solveWith(factor, y);
    return Math.max(spent + performance.now() - start, 0.3) / 1000; // A browser's clock is no finer than this.
  }

  let turn = 0;
  async function update() {
    const n = chosenRows(), own = ++turn, readout = find("browser-time");
    cursor(n);
    show(find("rows-value"), n, n.toLocaleString("en-US"));
    show(find("gram-size"), 8 * n * n, size(8 * n * n));
    show(find("our-time"), ourSeconds(n), duration(ourSeconds(n)) + (n > exact.rows.at(-1) ? " (projected)" : ""));
    if (n > MOST_ROWS) return show(readout, "", `not tried past ${rounded(MOST_ROWS)} rows`);
    show(readout, "", "solving…");
    const seconds = timed.get(n) ?? (await timeSolve(n, () => own === turn));
    if (seconds === null) return;
    timed.set(n, seconds);
    dots([...timed.keys()], [...timed.values()]);
    if (own === turn) show(readout, seconds, duration(seconds));
  }

  slider.oninput = update;
  update();
}
