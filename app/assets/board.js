// TensorBoard in a frame. It refreshes itself at best every 30 seconds, so this presses its reload button.

const RELOAD_INTERVAL_SECONDS = 2;
const TAB_POLL_MS = 200;
const DEFAULT_TAB = "timeseries";

// TensorBoard keeps its tab in its own hash, and sends no event when it changes that.
function copyTabToAddress(frame, path) {
  const tab = frame.contentWindow?.location.hash.slice(1).split("&")[0];
  if (!tab || location.pathname !== path) return;
  const url = new URL(location);
  if ((url.searchParams.get("tab") ?? DEFAULT_TAB) === tab) return;
  if (tab === DEFAULT_TAB) url.searchParams.delete("tab");
  else url.searchParams.set("tab", tab);
  history.replaceState(history.state, "", url);
}

export default function ({ data, parentElement }) {
  const frame = (parentElement.view ??= parentElement.appendChild(document.createElement("iframe")));
  frame.className = "td-board";
  frame.title = "TensorBoard";
  const isDark = getComputedStyle(parentElement).colorScheme === "dark";
  const url = `${data.url}&darkMode=${isDark}`;
  const reloadButton = (parentElement.reloadButton ??= parentElement.appendChild(document.createElement("button")));
  const loadFrame = () => {
    const tab = frame.contentWindow?.location.hash || (data.tab ? `#${encodeURIComponent(data.tab)}` : "");
    Object.assign(frame, { src: url + tab, loadedUrl: url, selection: data.selection, isInUse: false });
    reloadButton.hidden = true;
  };
  frame.onload = () => frame.contentDocument?.addEventListener("pointerdown", () => (frame.isInUse = true), true);
  // Showing other runs starts TensorBoard afresh, which a new run must not do while the user is at work in it.
  Object.assign(reloadButton, { className: "td-link td-held", textContent: "Show the newest runs", onclick: loadFrame, hidden: frame.loadedUrl === url });
  if (frame.loadedUrl !== url && !(frame.isInUse && frame.selection === data.selection)) loadFrame();
  clearInterval(frame.tabTimer);
  frame.tabTimer = setInterval(() => copyTabToAddress(frame, data.path), TAB_POLL_MS);
  clearInterval(frame.reloadTimer);
  frame.reloadTimer = setInterval(() => {
    const page = frame.contentDocument;
    // The page sets data-logs-changed while runs are being written. An empty TensorBoard is asked again anyway.
    const isEmpty = page?.querySelector("plugins .warning-message, runs-data-table:not(:has(tb-data-table-content-row))");
    const needsReload = isEmpty || document.querySelector("[data-logs-changed]");
    if (needsReload && !document.hidden) page?.querySelector("app-header-reload button")?.click();
  }, RELOAD_INTERVAL_SECONDS * 1000);
  return () => [frame.reloadTimer, frame.tabTimer].forEach(clearInterval);
}
