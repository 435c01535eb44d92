// Adds the charts, sorts tables, opens the target of a link, and prepares the page for printing.

const PRINT_WIDTH = 640;
const selectAll = (selector) => [...document.querySelectorAll(selector)];
const readData = (element) => JSON.parse(element.querySelector("script").textContent);

// Returns a cell's first number, or else its text. Empty cells and dashes sort last in both directions.
function getSortKey(cell) {
  const text = cell.textContent.trim();
  const number = text.match(/^([-+]?[\d,]*\.?\d+)(?![\w/])/);
  if (number) return Number(number[1].replaceAll(",", ""));
  return text === "" || text === "–" ? null : text;
}

function sortByColumn(header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of header.parentNode.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const body = header.closest("table").tBodies[0];
  const compareRows = (first, second) => {
    const [a, b] = [first, second].map((row) => getSortKey(row.cells[header.cellIndex]));
    if (a === null || b === null) return (a === null) - (b === null);
    if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
    return sign * (typeof a === "number" ? a - b : a.localeCompare(b));
  };
  body.append(...[...body.rows].sort(compareRows));
}

function openSection(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target?.matches("details")) target.open = true;
}

for (const header of selectAll("th")) {
  const button = document.createElement("button");
  button.append(...header.childNodes);
  header.append(button);
  header.addEventListener("click", () => sortByColumn(header));
}

const overflowObserver = new ResizeObserver((changes) => {
  for (const { target } of changes) target.nextSibling.hidden = target.scrollWidth <= target.clientWidth + 1;
});
for (const table of selectAll(".table")) {
  table.after(createElement(table, "div", "scroll-hint", "Scroll sideways for more columns →"));
  overflowObserver.observe(table);
}

for (const element of selectAll(".chart")) addChart(element, readData(element));
for (const element of selectAll(".explorer")) addExplorer(element, readData(element));
for (const link of selectAll("nav a")) link.addEventListener("click", () => openSection(link.hash));
openSection(location.hash);

let collapsedSections = [];
addEventListener("beforeprint", () => {
  collapsedSections = selectAll("details:not([open])");
  for (const section of collapsedSections) section.open = true;
  for (const [plot, drawPlot] of drawFunctions) {
    const isHalfWidth = plot.closest(".panels")?.childElementCount > 1;
    drawPlot(isHalfWidth ? PRINT_WIDTH / 2 : PRINT_WIDTH);
  }
});
addEventListener("afterprint", () => {
  for (const section of collapsedSections) section.open = false;
  for (const plot of drawFunctions.keys()) updatePlot(plot);
});
