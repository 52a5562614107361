"use strict";
// A slider along the table of thresholds.
{
  const cuts = readData("cuts"), slider = find("cut"), cursor = new Frame(find("thresholds")).cursor();
  const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(1)}%`);
  slider.oninput = () => {
    const line = cuts[slider.valueAsNumber];
    cursor(line.threshold);
    show(find("cut-value"), line.threshold, percent(line.threshold));
    show(find("chosen"), line.threshold, line.threshold);
    for (const name of ["recall", "precision", "flagged", "accuracy"]) show(find(name), line[name], percent(line[name]));
    for (const name of ["false_alarms", "misses"]) {
      show(find(name), line[name], line[name].toLocaleString("en-US", { maximumFractionDigits: 1 }));
    }
  };
  slider.oninput();
}
