// Runs the page again when a script changed its data without going through Streamlit.

export default function (component) {
  const report = createClickReporter(component);
  const listeners = new AbortController();
  component.parentElement.listeners?.abort();
  component.parentElement.listeners = listeners;
  addEventListener("traindeck-refresh", () => report(""), { signal: listeners.signal });
  return () => listeners.abort();
}
