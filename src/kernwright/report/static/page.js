"use strict";
// What every page needs: a cue beside a table that is wider than the screen, and nothing folded away in print.
{
  const watcher = new ResizeObserver((changes) => {
    for (const { target } of changes) target.classList.toggle("cut", target.scrollWidth > target.clientWidth + 1);
  });
  for (const box of document.querySelectorAll(".scroll")) watcher.observe(box);
  addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((each) => (each.open = true)));
}
