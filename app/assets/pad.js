// A canvas for mouse, pen or finger. Python gets the picture at the end of each stroke.

export default function ({ parentElement, setStateValue }) {
  if (parentElement.view) return;
  const root = (parentElement.view = parentElement.appendChild(document.createElement("div")));
  root.className = "td-pad";
  root.innerHTML = '<canvas width="280" height="280" aria-label="Drawing pad"></canvas><button class="td-link">Clear</button>';
  const [canvas, clearButton] = root.children;
  const context = Object.assign(canvas.getContext("2d"), { lineWidth: 20, lineCap: "round", lineJoin: "round", strokeStyle: "white" });
  const clearCanvas = () => context.fillRect(0, 0, canvas.width, canvas.height);
  const extendStroke = (event) => {
    if (!canvas.hasPointerCapture(event.pointerId)) return;
    context.lineTo(event.offsetX, event.offsetY);
    context.stroke();
  };
  clearCanvas();
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    context.beginPath();
    context.moveTo(event.offsetX, event.offsetY);
    extendStroke(event);
  };
  canvas.onpointermove = extendStroke;
  canvas.onlostpointercapture = () => setStateValue("drawing", canvas.toDataURL());
  clearButton.onclick = () => {
    clearCanvas();
    setStateValue("drawing", null);
  };
}
