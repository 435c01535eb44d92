// Draws the charts of bench/report/document.py with Plotly. Titles and legends are HTML elements,
// which wrap where Plotly would truncate them. User-supplied text is only ever set as text.

const GRID_COLOR = "#747d8733";
const MARKERS = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "x", "triangle-left", "triangle-right", "pentagon"];
const MARKER_GLYPHS = "●■▲◆▼✚✖◀▶⬟";
const LOG_AXIS_MIN_RATIO = 30;
const drawFunctions = new Map(); // For each plot element, a function of its width in pixels.

function createElement(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

// Plotly interprets tags and entities in labels.
function escapeLabel(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll("\n", "<br>");
}

function wrapLabel(text, width) {
  return text.match(new RegExp(`.{1,${width}}(?:[\\s/_]|$)|.{1,${width}}`, "gu")) ?? [""];
}

function formatValue(value) {
  if (typeof value === "number") return String(Number.isInteger(value) ? value : Number(value.toPrecision(4)));
  return typeof value === "string" ? value : JSON.stringify(value);
}

function buildTraces({ kind, style, x, y, interval, labels, tooltips }, panel) {
  const describePoint = (value, index) =>
    [style.name, `${panel.x.title || "x"}: ${formatValue(panel.x.categories[value] ?? value)}`,
      panel.y.categories[Math.round(y[index])] ?? `${panel.y.title}: ${formatValue(y[index])}`].filter(Boolean).join("\n");
  const trace = {
    x, y,
    mode: { line: "lines", dashes: "lines" }[kind] ?? "markers+text",
    line: { color: style.color, width: kind === "line" ? 2 : 1, dash: kind === "line" ? "solid" : "dash" },
    marker: kind === "rings"
      ? { color: style.color, symbol: "circle-open", size: 20 }
      : { color: style.color, symbol: MARKERS[style.variant % MARKERS.length], size: x.length > 50 ? 6 : 9 },
    text: labels.map(escapeLabel),
    textposition: "top right",
    cliponaxis: false,
    hovertext: (tooltips.length ? tooltips : x.map(describePoint)).map(escapeLabel),
    hoverinfo: kind === "points" || kind === "line" ? "text" : "skip",
  };
  if (!interval) return [trace];
  const [low, high] = interval;
  if (kind === "points") {
    const measure = (limits) => limits.map((limit, index) => limit === null ? 0 : Math.abs(limit - x[index]));
    return [{ ...trace, error_x: { array: measure(high), arrayminus: measure(low), width: 0, color: style.color } }];
  }
  const indices = [...x.keys()].filter((index) => low[index] !== null);
  const reversed = indices.toReversed();
  const band = {
    x: [...indices, ...reversed].map((index) => x[index]),
    y: [...indices.map((index) => low[index]), ...reversed.map((index) => high[index])],
    mode: "none", fill: "toself", fillcolor: `${style.color}26`, hoverinfo: "skip",
  };
  return [band, trace];
}

function buildHeatMap({ heat_map: z, x, y }) {
  const describeCell = (fraction, row, column) =>
    `${y.title}: ${y.categories[row]}\n${x.title}: ${x.categories[column]}\n${(100 * fraction).toFixed(1)}%`;
  return {
    type: "heatmap", z, zmin: 0, zmax: 1, showscale: false, hoverinfo: "text",
    colorscale: [[0, "rgba(53,132,228,0.04)"], [1, "rgba(53,132,228,1)"]],
    text: z.map((values, row) => values.map((value, column) => escapeLabel(describeCell(value, row, column)))),
  };
}

function buildAxis({ is_log: isLog, categories }, labelWidth, values = []) {
  const axis = { gridcolor: GRID_COLOR, zerolinecolor: GRID_COLOR, automargin: true, fixedrange: true, exponentformat: "none" };
  if (isLog && Math.max(...values) > 4 * Math.min(...values)) {
    return { ...axis, type: "log", dtick: "D2", minorloglabels: "complete", tickformat: ",~g" };
  }
  if (!categories.length) return axis;
  const ticktext = categories.map((name) => escapeLabel(wrapLabel(name, labelWidth).join("\n")));
  return { ...axis, tickvals: [...categories.keys()], ticktext, showgrid: false, zeroline: false, range: [-0.5, categories.length - 0.5] };
}

function drawPanel(plot, panel, rowScale, hiddenNames, width) {
  const labelWidth = Math.min(40, Math.floor(width / 20));
  const [xaxis, yaxis] = [buildAxis(panel.x, 20, panel.series.flatMap(({ x }) => x)), buildAxis(panel.y, labelWidth)];
  let height = 290;
  if (panel.y.categories.length) {
    const lineCount = Math.max(...panel.y.categories.map((name) => wrapLabel(name, labelWidth).length));
    height = (panel.heat_map ? 140 : 50) + panel.y.categories.length * Math.max(24 * rowScale, 6 + 16 * lineCount);
    yaxis.range.reverse();
  }
  const traces = panel.heat_map
    ? [buildHeatMap(panel)]
    : panel.series.filter(({ x, style }) => x.length && !hiddenNames.has(style.name)).flatMap((series) => buildTraces(series, panel));
  const layout = {
    width, height, xaxis, yaxis,
    margin: { t: 14, r: 24, b: 10, l: 10 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: "system-ui, sans-serif" },
    hovermode: "closest",
    hoverlabel: { align: "left" },
    showlegend: false,
  };
  Plotly.react(plot, traces, layout, { displayModeBar: false });
}

// A plot is drawn when it comes into view, and again when its width changes.
function updatePlot(plot) {
  if (plot.clientWidth) drawFunctions.get(plot)?.(plot.clientWidth);
}
const resizeObserver = new ResizeObserver((changes) => {
  for (const { target } of changes) {
    if (target.layout?.width !== target.clientWidth) requestAnimationFrame(() => updatePlot(target));
  }
});
const visibilityObserver = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) if (isIntersecting) resizeObserver.observe(target);
}, { rootMargin: "600px" });

function addLegend(container, chart, hiddenNames) {
  const legend = createElement(container, "div", "legend");
  const seriesByName = new Map(chart.panels.flatMap((panel) => panel.series).map((series) => [series.style.name, series]));
  seriesByName.delete("");
  for (const [name, { kind, style, x }] of seriesByName) {
    const item = createElement(legend, "button", "");
    const glyph = { line: "━", dashes: "╌", rings: "◯" }[kind] ?? MARKER_GLYPHS[style.variant % MARKERS.length];
    createElement(item, "span", "", `${glyph} `).style.color = style.color;
    item.append(name);
    item.disabled = !x.length;
    item.addEventListener("click", () => {
      if (!hiddenNames.delete(name)) hiddenNames.add(name);
      item.ariaPressed = String(!hiddenNames.has(name));
      container.querySelectorAll(".plot").forEach(updatePlot);
    });
  }
}

function addChart(container, chart) {
  const hiddenNames = new Set();
  createElement(container, "h4", "", chart.title);
  addLegend(container, chart, hiddenNames);
  const grid = createElement(container, "div", chart.column_count > 1 ? "panels" : "");
  for (const panel of chart.panels) {
    const cell = createElement(grid, "div", "panel");
    createElement(cell, "h5", "", panel.title);
    createElement(cell, "div", "y-title", panel.y.title);
    const plot = createElement(cell, "div", "plot");
    createElement(cell, "div", "x-title", panel.x.title);
    drawFunctions.set(plot, (width) => drawPanel(plot, panel, chart.row_scale, hiddenNames, width));
    visibilityObserver.observe(plot);
  }
}

function buildTrialChart(trials, parameter, scoreTitle) {
  const values = trials.map(({ params }) => params[parameter]);
  const isNumeric = values.every((value) => typeof value === "number");
  const categories = isNumeric ? [] : [...new Set(values.map(formatValue))];
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const describeTrial = ({ tooltip, score, params }) =>
    [tooltip, `${scoreTitle}: ${formatValue(score)}`, ...Object.entries(params).map(([name, value]) => `${name} = ${formatValue(value)}`)].join("\n");
  const series = [...new Set(trials.map(({ style }) => style.name))].map((name) => {
    const group = trials.filter(({ style }) => style.name === name);
    return {
      kind: "points",
      style: group[0].style,
      x: group.map(({ params }) => isNumeric ? params[parameter] : categories.indexOf(formatValue(params[parameter]))),
      y: group.map(({ score }) => score),
      labels: [],
      tooltips: group.map(describeTrial),
    };
  });
  const x = { title: parameter, categories, is_log: isNumeric && low > 0 && high > LOG_AXIS_MIN_RATIO * low };
  return { title: "", column_count: 1, panels: [{ title: "", x, y: { title: scoreTitle, categories: [] }, series }] };
}

function addExplorer(container, { score_title: scoreTitle, trials: trialsByModel }) {
  createElement(container, "h4", "", "Trials against their parameters");
  const select = createElement(createElement(container, "label", "", "Parameter "), "select", "");
  const chartBuilders = [];
  for (const [model, allTrials] of Object.entries(trialsByModel)) {
    for (const parameter of new Set(allTrials.flatMap(({ params }) => Object.keys(params)))) {
      const trials = allTrials.filter(({ params }) => parameter in params);
      if (new Set(trials.map(({ params }) => formatValue(params[parameter]))).size > 1) {
        createElement(select, "option", "", `${model}: ${parameter}`);
        chartBuilders.push(() => buildTrialChart(trials, parameter, scoreTitle));
      }
    }
  }
  const view = createElement(container, "div", "");
  const showSelection = () => {
    view.querySelectorAll(".plot").forEach((plot) => drawFunctions.delete(plot));
    view.replaceChildren();
    addChart(view, chartBuilders[select.selectedIndex]());
  };
  select.addEventListener("change", showSelection);
  if (chartBuilders.length) showSelection();
}
