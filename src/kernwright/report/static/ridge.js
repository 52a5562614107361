"use strict";
// The ridge path on a known signal: residual, SURE and true risk.
{
  const { x, signal, sigma, lengthscale, alphas } = setup.ridge, n = x.length, floor = sigma ** 2;
  const rbf = (a, b) => Math.exp(-0.5 * ((a - b) / lengthscale) ** 2);
  const factors = alphas.map((alpha) => [...factorRows(n, (i, j) => rbf(x[i], x[j]), alpha)]);
  // S = I - alpha (K + alpha I)⁻¹, so its trace needs only the inverse's diagonal.
  const freedoms = factors.map((factor, k) => n - alphas[k] * total(x.map((_, i) => solveWith(factor, x.map((_, j) => +(i === j)))[i])));

  const left = new Frame(find("signal")), right = new Frame(find("risks")), slider = find("alpha");
  const grid = Array.from({ length: 181 }, (_, i) => -3 + i / 30);
  left.path("dash green")(x, signal);
  right.path("dash grey")([right.x.low, right.x.high], [floor, floor]);
  const points = left.dots("dot grey", 3.2), fitLine = left.path("line blue"), cursor = right.cursor();
  const colours = { residual: "orange", sure: "blue", risk: "green" };
  const marks = Object.entries(colours).map(([name, colour]) => [name, right.path(`line ${colour}`), right.dots(`dot ${colour}`, 4.5)]);
  let path;

  function refit(noise) {
    const y = signal.map((value, i) => value + sigma * noise[i]);
    path = factors.map((factor, k) => {
      const coef = solveWith(factor, y), fitted = y.map((value, i) => value - alphas[k] * coef[i]);
      const residual = meanSquare(y, fitted);
      return { coef, residual, sure: residual + (2 * floor * freedoms[k]) / n - floor, risk: meanSquare(fitted, signal) };
    });
    points(x, y.map((value) => left.y.back(left.y(value))));
    for (const [name, line] of marks) line(alphas, path.map((fit) => fit[name]));
    update();
  }

  function update() {
    const k = slider.valueAsNumber, fit = path[k];
    fitLine(grid, grid.map((at) => total(x.map((center, j) => fit.coef[j] * rbf(at, center)))));
    cursor(alphas[k]);
    for (const [name, , dot] of marks) {
      dot([alphas[k]], [right.y.back(right.y(fit[name]))]);
      show(find(name), fit[name]);
    }
    show(find("alpha-value"), alphas[k]);
    show(find("floor"), floor);
    show(find("freedom"), freedoms[k], `${rounded(freedoms[k])} of ${n}`);
  }

  slider.oninput = update;
  find("redraw").onclick = () => refit(x.map(normal));
  find("best").onclick = () => {
    slider.value = lowest(path.map((fit) => fit.sure));
    update();
  };
  refit(setup.ridge.noise);
}
