// Shows every variant's value at the epoch of the point nearest to the pointer or the finger.
const tip = document.getElementById("tip");

function hide() {
  tip.hidden = true;
  for (const point of document.querySelectorAll(".point.shown")) point.classList.remove("shown");
}

function addRow(label, value, colour) {
  const row = tip.appendChild(document.createElement("div"));
  const name = row.appendChild(document.createElement("b"));
  name.textContent = label;
  name.style.color = colour;
  row.appendChild(document.createElement("span")).textContent = value;
}

function show(chart, points, event) {
  const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(chart.getScreenCTM().inverse());
  // Sideways counts for more, as readers move along the axis.
  const distance = (point) => Math.hypot(4 * (point.cx.baseVal.value - at.x), point.cy.baseVal.value - at.y);
  const place = points.reduce((a, b) => (distance(b) < distance(a) ? b : a)).dataset.place;
  hide();
  tip.replaceChildren();
  addRow(place[0].toUpperCase() + place.slice(1), "", "");
  for (const point of points.filter((candidate) => candidate.dataset.place === place)) {
    point.classList.add("shown");
    addRow(point.parentNode.dataset.name, point.dataset.value, getComputedStyle(point).color);
  }
  tip.hidden = false;
  tip.style.left = "0";
  const rightmost = document.documentElement.clientWidth - tip.offsetWidth - 8;
  const above = event.clientY - tip.offsetHeight - 16;
  tip.style.left = `${Math.max(8, Math.min(event.clientX + 16, rightmost))}px`;
  tip.style.top = `${above > 0 ? above : event.clientY + 24}px`;
}

for (const chart of document.querySelectorAll("svg.chart")) {
  const points = [...chart.querySelectorAll(".point")];
  if (points.length === 0) continue;
  for (const type of ["pointermove", "pointerdown"]) chart.addEventListener(type, (event) => show(chart, points, event));
  // A finger leaves as soon as it lifts, and its tip stays until the page scrolls.
  chart.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hide());
}
addEventListener("scroll", hide);
