"use strict";
// One slider moves a cursor along every kernel's ridge path.
{
  const paths = readData("paths"), slider = find("alpha");
  const movers = [...document.querySelectorAll('[data-test="path"]')].map((figure, i) => {
    const frame = new Frame(figure), path = paths[i], cursor = frame.cursor();
    const dots = { residual: frame.dots("dot orange"), sure: frame.dots("dot green"), query: frame.dots("dot blue") };
    return (k) => {
      cursor(path.alpha[k]);
      show(find("ridge", figure), path.alpha[k]);
      for (const [name, dot] of Object.entries(dots)) dot([path.alpha[k]], [frame.y.back(frame.y(path[name][k]))]);
      for (const name of ["residual", "sure", "query", "df"]) show(find(name, figure), path[name][k]);
    };
  });
  slider.oninput = () => {
    show(find("alpha-value"), paths[0].alpha[slider.valueAsNumber]);
    for (const move of movers) move(slider.valueAsNumber);
  };
  slider.oninput();
}
