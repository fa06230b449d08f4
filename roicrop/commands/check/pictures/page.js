"use strict";

const [gallery, sort, kind, search, shown] = ["gallery", "sort", "kind", "find", "shown"].map(
  (id) => document.getElementById(id),
);
const figures = [...gallery.children];

function compare(a, b) {
  const key = sort.value.replace("-", "");
  const [first, second] = [a.dataset[key], b.dataset[key]];
  // Empty cells come last in either direction.
  if (!first || !second) return !first - !second;
  return sort.value.startsWith("-") ? second - first : first - second;
}

function update() {
  const wanted = search.value.trim().toLowerCase();
  for (const figure of figures) {
    const ofKind = kind.value === "all" || figure.dataset.kinds.split(" ").includes(kind.value);
    figure.hidden = !(ofKind && figure.textContent.toLowerCase().includes(wanted));
  }
  gallery.append(...[...figures].sort(compare));
  const count = figures.filter((figure) => !figure.hidden).length;
  shown.textContent = `${count} of ${shown.dataset.boxes} shown`;
}

for (const control of [sort, kind, search]) control.addEventListener("input", update);
update();
