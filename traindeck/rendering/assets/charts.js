// Draws charts with Plotly. A chart that is already there is updated in place, so it keeps its zoom.

const OFFSCREEN_DELAY_MS = 5000;

// The dashboard gives `view`: each title's zoom, and what to call for a pin and for a new zoom.
export function drawCharts(root, charts, height, view = {}) {
  const cards = new Map([...root.children].map((card) => [card.dataset.title, card]));
  const titles = new Set(charts.map((chart) => chart.title));
  for (const [title, card] of cards) if (!titles.has(title)) removeCard(card);
  charts.forEach((chart, index) => {
    const card = cards.get(chart.title) ?? createCard(chart.title, height);
    if (root.children[index] !== card) root.insertBefore(card, root.children[index] ?? null);
    const pin = card.querySelector(".td-pin");
    pin.hidden = chart.pinned === null;
    pin.textContent = chart.pinned ? "Pinned" : "Pin";
    pin.setAttribute("aria-pressed", Boolean(chart.pinned));
    pin.onclick = () => view.onPin(chart.title);
    card.zoom = view.zooms?.find((zoom) => zoom.title === chart.title) ?? {};
    card.view = view;
    card.chart = chart;
  });
  for (const card of root.children) schedulePlot(card);
}

// One chart a task, so that clicks are answered in between. Drawing takes the trainer's cores, so new points wait a
// little where nobody sees them, unless the user has just asked for something.
function schedulePlot(card) {
  const isOffscreen = card.renderedState && (document.hidden || !card.isVisible) && !navigator.userActivation?.isActive;
  if (isOffscreen) card.delayTimer ??= setTimeout(() => plotCard(card), OFFSCREEN_DELAY_MS);
  else setTimeout(() => plotCard(card));
}

export function removeCard(card) {
  for (const observer of card.observers) observer.disconnect();
  Plotly.purge(card.lastChild);
  card.remove();
}

function createCard(title, height) {
  const card = document.createElement("section");
  card.className = "td-chart";
  card.dataset.title = title;
  card.innerHTML = '<header><b></b><button class="td-link td-reset" hidden>Reset zoom</button>';
  card.firstChild.insertAdjacentHTML("beforeend", '<button class="td-link td-pin"></button>');
  card.append(document.createElement("div"));
  card.querySelector(".td-reset").onclick = () => Plotly.relayout(card.lastChild, { "xaxis.autorange": true, "yaxis.autorange": true });
  card.querySelector("b").textContent = card.querySelector("b").title = title;
  card.lastChild.style.height = `${height}px`;
  const handleIntersection = (entries) => {
    card.isVisible = entries.at(-1).intersectionRatio >= 0.5;
    schedulePlot(card);
  };
  card.observers = [
    new ResizeObserver(() => setTimeout(() => plotCard(card))),
    new IntersectionObserver(handleIntersection, { threshold: 0.5 }),
  ];
  for (const observer of card.observers) observer.observe(card);
  return card;
}

function plotCard(card) {
  card.delayTimer = clearTimeout(card.delayTimer);
  const area = card.lastChild;
  const { color, fontFamily } = getComputedStyle(card);
  const serialized = JSON.stringify([card.chart.traces, card.chart.layout, color, area.clientWidth, card.zoom]);
  if (!card.isConnected || !area.clientWidth || serialized === card.renderedState) return;
  const isFirstRender = !card.renderedState;
  card.renderedState = serialized;
  const [traces, layout] = JSON.parse(serialized);
  const axis = { gridcolor: "rgba(128,128,128,.16)", zeroline: false, automargin: true };
  Plotly.react(
    area,
    traces,
    {
      uirevision: JSON.stringify(card.zoom),
      showlegend: false,
      ...layout,
      width: area.clientWidth,
      height: area.clientHeight,
      xaxis: { ...axis, ...layout.xaxis, ...getAxisRange(layout.xaxis, card.zoom.x) },
      yaxis: { ...axis, ...layout.yaxis, ...getAxisRange(layout.yaxis, card.zoom.y) },
      margin: { l: 44, r: 10, t: 6, b: 24 },
      font: { color, family: fontFamily, size: 11 },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      hovermode: "closest",
    },
    { displayModeBar: false, showTips: false, doubleClick: "autosize" },
  );
  if (isFirstRender) area.on("plotly_relayout", (changes) => handleZoom(card, changes));
  card.querySelector(".td-reset").hidden = !(card.zoom.x || card.zoom.y || (!card.view.onZoom && card.localZoom));
}

// A zoom is in the data's own units, and Plotly's range of a logarithmic axis is in powers of ten.
function getAxisRange(axis, bounds) {
  const range = axis?.type === "log" ? bounds?.map(Math.log10) : bounds;
  return range?.every(Number.isFinite) ? { range: [...range], autorange: false } : {};
}

function handleZoom(card, changes) {
  const [x, y] = ["x", "y"].map((name) => {
    const axis = card.lastChild.layout[`${name}axis`];
    if (changes[`${name}axis.autorange`]) return null;
    if (!Object.keys(changes).some((key) => key.startsWith(`${name}axis.range`))) return card.zoom[name] ?? null;
    return axis.range.map((end) => (axis.type === "log" ? 10 ** end : end));
  });
  card.localZoom = x || y;
  card.querySelector(".td-reset").hidden = !card.localZoom;
  card.view.onZoom?.(card.chart.title, x, y);
}
