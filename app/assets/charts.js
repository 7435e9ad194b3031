// Loads Plotly once, from this server, and hands the charts to the drawing code that reports use too.

function loadPlotly() {
  const plotly = new Promise((onload, onerror) => {
    document.head.append(Object.assign(document.createElement("script"), { src: "/plotly/plotly.min.js", onload, onerror }));
  });
  return Promise.all([import(`${location.origin}/display/charts.js`), plotly]);
}

const roundNumber = (number) => Number(number.toPrecision(10));

export default function (component) {
  const { data, parentElement } = component;
  const reportClick = createClickReporter(component);
  const root = (parentElement.view ??= parentElement.appendChild(document.createElement("div")));
  root.className = "td-charts";
  const ready = (window.traindeckCharts ??= loadPlotly());
  const view = {
    zooms: data.zooms,
    onPin: (title) => reportClick(`pin:${title}`),
    onZoom: (title, x, y) => reportClick(`zoom:${[x, y].map((bounds) => bounds?.map(roundNumber).join("_") ?? "").join(",")},${title}`),
  };
  ready.then(([{ drawCharts }]) => drawCharts(root, data.charts, data.height, view));
  return () => ready.then(([{ removeCard }]) => [...root.children].forEach(removeCard));
}
