// Draws the points of the map or of a scatter plot on a canvas, and reports a lasso's corners. A click is a small lasso.

const MAX_CORNERS = 40;

export default function (component) {
  const { data, parentElement } = component;
  const report = createClickReporter(component);
  const root = (parentElement.view ??= parentElement.appendChild(document.createElement("div")));
  if (!root.firstChild) root.innerHTML = '<canvas></canvas><div class="td-axes"></div>';
  const [canvas, axes] = root.children;
  root.className = data.axes ? "td-plot" : "";
  Object.assign(axes, { hidden: !data.axes, innerHTML: data.axes }); // Python has escaped it
  canvas.className = "td-map";
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", data.description);
  const points = new Uint16Array(Uint8Array.from(atob(data.points), (letter) => letter.charCodeAt(0)).buffer);
  const dotLayer = document.createElement("canvas");
  let draggedCorners = null;

  const toPixels = ([x, y]) => [(x / data.size) * canvas.width, (y / data.size) * canvas.height];
  const getPointerPosition = (event) => {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    return clampPoint([((event.clientX - left) / width) * data.size, ((event.clientY - top) / height) * data.size]);
  };
  const clampPoint = (point) => point.map((value) => Math.round(Math.min(Math.max(value, 0), data.size)));

  function drawDots() {
    if (!canvas.clientWidth) return;
    dotLayer.width = canvas.width = canvas.clientWidth * devicePixelRatio;
    dotLayer.height = canvas.height = canvas.clientHeight * devicePixelRatio;
    const context = dotLayer.getContext("2d");
    const radius = Math.min(4, Math.max(1.3, 170 / Math.sqrt(points.length))) * devicePixelRatio;
    for (let offset = 0; offset < points.length; offset += 3) {
      context.fillStyle = data.groups[points[offset + 2]][0];
      context.beginPath();
      context.arc(...toPixels([points[offset], points[offset + 1]]), radius, 0, 2 * Math.PI);
      context.fill();
    }
    drawLasso(data.lasso);
  }

  function drawLasso(corners) {
    const context = canvas.getContext("2d");
    context.clearRect(0, 0, canvas.width, canvas.height);
    context.drawImage(dotLayer, 0, 0);
    context.beginPath();
    for (const corner of corners) context.lineTo(...toPixels(corner));
    context.closePath();
    Object.assign(context, { strokeStyle: getComputedStyle(canvas).color, fillStyle: "#8882", lineWidth: 1.5 * devicePixelRatio });
    context.fill("evenodd");
    context.stroke();
  }

  function findGroupName([x, y]) {
    for (let offset = points.length - 3; offset >= 0; offset -= 3) {
      if (Math.hypot(points[offset] - x, points[offset + 1] - y) < data.size / 100) return data.groups[points[offset + 2]][1];
    }
    return "";
  }

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    draggedCorners = [getPointerPosition(event)];
  };
  canvas.onpointermove = (event) => {
    if (draggedCorners) drawLasso((draggedCorners = [...draggedCorners, getPointerPosition(event)]));
    else canvas.title = findGroupName(getPointerPosition(event));
  };
  canvas.onpointerup = () => {
    if (!draggedCorners) return;
    const [[x, y], clickRadius, stride] = [draggedCorners[0], data.size / 70, Math.ceil(draggedCorners.length / MAX_CORNERS)];
    const isClick = draggedCorners.length < 3 || draggedCorners.every((corner) => Math.hypot(corner[0] - x, corner[1] - y) < clickRadius);
    const square = [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([right, down]) => clampPoint([x + right * clickRadius, y + down * clickRadius]));
    const corners = isClick ? square : draggedCorners.filter((_, index) => index % stride === 0);
    draggedCorners = null;
    drawLasso(corners);
    report(corners.map((corner) => corner.join("_")).join(","));
  };
  canvas.resizeObserver?.disconnect();
  (canvas.resizeObserver = new ResizeObserver(drawDots)).observe(canvas);
  return () => canvas.resizeObserver.disconnect();
}
