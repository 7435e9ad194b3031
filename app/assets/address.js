// Keeps the address in step with the choices, and makes the moves between pages that Python asks for.

export default function ({ data }) {
  if ("defaults" in data) window.traindeckDefaults = data;
  else if (window.traindeckVisit !== data.visit) startVisit(data);
  else return;
  addDefaults();
}

function startVisit(data) {
  // Streamlit starts a new session with the query that it last wrote itself, which may not be the address's.
  const reconnected = Boolean(window.traindeckVisit) && data.query === null;
  window.traindeckVisit = data.visit;
  const query = data.query ? `?${data.query}` : "";
  if (data.destination) history.pushState({}, "", data.destination + query);
  // A tab of the header drops the query. Setting it through Streamlit would add a second entry to the history.
  else if (data.query !== null) history.replaceState({}, "", location.pathname + query);
  if (data.destination || reconnected) dispatchEvent(new PopStateEvent("popstate"));
}

// The visit and its defaults are two components, which may start in either order.
function addDefaults() {
  const { visit, path, defaults } = window.traindeckDefaults ?? {};
  if (visit !== window.traindeckVisit || path !== location.pathname) return;
  const url = new URL(location);
  const missing = [...new URLSearchParams(defaults)].filter(([key]) => !url.searchParams.has(key));
  for (const [key, value] of missing) url.searchParams.append(key, value);
  if (missing.length) history.replaceState(history.state, "", url);
}
