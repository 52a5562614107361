"use strict";
// Kernel ridge by Cholesky: (K + alpha I) c = y.

const setup = readData("setup");
const normal = () => Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(2 * Math.PI * Math.random());

/** The factor's lower triangle, a row at a time, so that a long solve can pause. `entry(i, j)` is K's. */
function* factorRows(n, entry, alpha) {
  const rows = [];
  for (let i = 0; i < n; i++) {
    rows.push(nextRow(rows, entry, alpha));
    yield rows[i];
  }
}

function nextRow(rows, entry, alpha) {
  const i = rows.length, row = new Float64Array(i + 1);
  for (let j = 0; j <= i; j++) {
    const other = j < i ? rows[j] : row;
    let rest = entry(i, j);
    for (let k = 0; k < j; k++) rest -= row[k] * other[k];
    row[j] = j < i ? rest / other[j] : Math.sqrt(rest + alpha);
  }
  return row;
}

function solveWith(factor, y) {
  const c = Array.from(y);
  factor.forEach((row, i) => {
    for (let k = 0; k < i; k++) c[i] -= row[k] * c[k];
    c[i] /= row[i];
  });
  for (let i = c.length - 1; i >= 0; i--) {
    c[i] /= factor[i][i];
    for (let k = 0; k < i; k++) c[k] -= factor[i][k] * c[i];
  }
  return c;
}
