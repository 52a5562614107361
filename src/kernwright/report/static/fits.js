"use strict";
// Draggable points, fitted by the exact solve and by a few descending centers.
{
  const { eps, bias, alpha } = setup.fits;
  const STEPS_A_FRAME = 20, STEPS_A_RUN = 3000, RATE = 0.01;
  const yat = (x, w) => (x * w + bias) ** 2 / ((x - w) ** 2 + eps);
  const yatSlope = (x, w) => 2 * yat(x, w) * (x - w) / ((x - w) ** 2 + eps) + 2 * x * (x * w + bias) / ((x - w) ** 2 + eps);
  const PEAK = yat(1, 1); // Heights are in units of this, so that one rate suits heights and places.

  const figure = find("fits"), frame = new Frame(figure);
  const grid = Array.from({ length: 141 }, (_, i) => -2.1 + 0.03 * i);
  const between = frame.path("area grey"), solvedLine = frame.path("line blue"), descendedLine = frame.path("line orange");
  const centerDots = frame.dots("dot orange", 5), handles = frame.dots("handle ink", 4.5);
  let xs = [...setup.fits.x], ys = [...setup.fits.y], mean, solved, bank, stepsLeft = 0;

  const expansion = (centers, heights, unit = 1) => (x) => mean + total(centers.map((w, j) => heights[j] * yat(x, w))) / unit;

  function solve() {
    mean = total(ys) / ys.length;
    const factor = [...factorRows(xs.length, (i, j) => yat(xs[i], xs[j]), alpha)];
    solved = expansion([...xs], solveWith(factor, ys.map((y) => y - mean)));
    const curve = grid.map(solved);
    solvedLine(grid, curve);
    handles(xs, ys);
    figure.dataset.solve = JSON.stringify({ x: xs, y: ys, grid, curve });
    resume();
  }

  function restart() {
    const size = find("centers").valueAsNumber, zeros = () => new Array(size).fill(0);
    show(find("centers-value"), size);
    const places = setup.fits.starts.slice(0, size);
    const moments = () => ({ first: zeros(), second: zeros() });
    bank = { places, heights: zeros(), ofPlaces: moments(), ofHeights: moments(), steps: 0 };
    resume();
  }

  function adam(values, slopes, { first, second }, rate) {
    slopes.forEach((slope, j) => {
      first[j] += 0.1 * (slope - first[j]);
      second[j] += 0.001 * (slope ** 2 - second[j]);
      values[j] -= (rate * first[j]) / (1 - 0.9 ** bank.steps) / (Math.sqrt(second[j] / (1 - 0.999 ** bank.steps)) + 1e-8);
    });
  }

  function step() {
    const { places, heights } = bank, f = expansion(places, heights, PEAK);
    const pulls = xs.map((x, i) => (f(x) - ys[i]) / PEAK / xs.length);
    const slopes = (of) => places.map((w) => total(xs.map((x, i) => pulls[i] * of(x, w))));
    const [ofHeights, ofPlaces] = [slopes(yat), slopes(yatSlope).map((slope, j) => slope * heights[j])];
    const rate = RATE * Math.min(1, stepsLeft / 500); // It comes to rest, rather than stopping mid-swing.
    bank.steps += 1;
    adam(heights, ofHeights, bank.ofHeights, rate);
    adam(places, ofPlaces, bank.ofPlaces, rate);
  }

  function resume() {
    if (stepsLeft === 0) requestAnimationFrame(advance);
    stepsLeft = STEPS_A_RUN;
    figure.dataset.state = "descending";
  }

  function advance() {
    for (let k = 0; k < STEPS_A_FRAME; k++, stepsLeft--) step();
    const descended = expansion(bank.places, bank.heights, PEAK);
    const [exact, curve] = [grid.map(solved), grid.map(descended)];
    descendedLine(grid, curve);
    between([...grid, ...[...grid].reverse()], [...exact, ...[...curve].reverse()]);
    centerDots(bank.places.map((w) => frame.x.back(frame.x(w))), bank.places.map(() => frame.y.low));
    show(find("disagreement"), Math.sqrt(meanSquare(exact, curve)));
    show(find("solve-miss"), Math.sqrt(meanSquare(xs.map(solved), ys)));
    show(find("descent-miss"), Math.sqrt(meanSquare(xs.map(descended), ys)));
    show(find("steps"), bank.steps, bank.steps.toLocaleString("en-US"));
    if (stepsLeft > 0) requestAnimationFrame(advance);
    else figure.dataset.state = "resting";
  }

  frame.svg.classList.add("draggable");
  frame.svg.setAttribute("role", "group");
  handles(xs, ys).forEach((handle, i) => {
    frame.set(handle, { tabindex: 0, role: "button", "aria-label": `Point ${i + 1}`, "data-test": "point" });
    const moveTo = (place) => {
      [xs[i], ys[i]] = place;
      solve();
    };
    handle.onpointerdown = (event) => handle.setPointerCapture(event.pointerId);
    handle.onpointermove = (event) => handle.hasPointerCapture(event.pointerId) && moveTo(frame.locate(event));
    handle.onkeydown = (event) => {
      const shift = { ArrowLeft: [-5, 0], ArrowRight: [5, 0], ArrowUp: [0, -5], ArrowDown: [0, 5] }[event.key];
      if (!shift) return;
      event.preventDefault();
      moveTo([frame.x.back(frame.x(xs[i]) + shift[0]), frame.y.back(frame.y(ys[i]) + shift[1])]);
    };
  });
  find("centers").oninput = find("restart").onclick = restart;
  find("reset").onclick = () => {
    [xs, ys] = [[...setup.fits.x], [...setup.fits.y]];
    solve();
  };
  restart();
  solve();
}
