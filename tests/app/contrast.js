// Returns a line for each kind of visible text whose contrast is below WCAG AA, and the number of texts that were measured.
() => {
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const parsedColors = new Map();
  const parseColor = (color) => {
    if (!parsedColors.has(color)) {
      context.clearRect(0, 0, 1, 1);
      context.fillStyle = color;
      context.fillRect(0, 0, 1, 1);
      const [red, green, blue, alpha] = context.getImageData(0, 0, 1, 1).data;
      parsedColors.set(color, [red, green, blue, alpha / 255]);
    }
    return parsedColors.get(color);
  };
  const blend = (top, bottom, alpha) => bottom.map((channel, index) => top[index] * alpha + channel * (1 - alpha));
  const getLuminance = (color) => color
    .map((channel) => channel / 255)
    .map((channel) => (channel <= 0.04045 ? channel / 12.92 : ((channel + 0.055) / 1.055) ** 2.4))
    .reduce((sum, channel, index) => sum + channel * [0.2126, 0.7152, 0.0722][index], 0);

  // Paints `ancestors`, the outermost first, over `backdrop`, and then `textColor` if there is one.
  const paint = ([element, ...descendants], backdrop, textColor) => {
    if (!element) return textColor ? blend(textColor, backdrop, textColor[3]) : backdrop;
    const style = getComputedStyle(element);
    const background = parseColor(style.backgroundColor);
    return blend(paint(descendants, blend(background, backdrop, background[3]), textColor), backdrop, Number(style.opacity));
  };

  const root = document.body;
  const texts = [];
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    if (walker.currentNode.data.trim()) texts.push([walker.currentNode.parentElement, walker.currentNode.data.trim(), null]);
  }
  for (const input of root.querySelectorAll("input:not([type=checkbox], [type=radio], [type=range], [type=file]), textarea")) {
    if (input.value || input.placeholder) texts.push([input, input.value || input.placeholder, input.value ? null : "::placeholder"]);
  }

  const canvasColor = [255, 255, 255];
  const failures = new Map();
  let count = 0;
  for (const [element, text, pseudoElement] of texts) {
    const { width, height } = element.getBoundingClientRect();
    if (width < 2 || height < 2 || !element.checkVisibility({ opacityProperty: true, visibilityProperty: true })) continue;
    if (element.closest(":disabled, [disabled], [aria-disabled=true], [data-disabled=true]")) continue; // WCAG exempts these
    const style = getComputedStyle(element, pseudoElement);
    const ancestors = [];
    for (let ancestor = element; ancestor; ancestor = ancestor.parentElement) {
      // A slider's value is inside its thumb in the DOM, but floats above it.
      const isThumb = ancestor.querySelector(":scope > [data-testid=stSliderThumbValue]");
      if (!isThumb) ancestors.unshift(ancestor);
    }
    const textColor = parseColor(element instanceof SVGElement ? style.fill : style.color);
    const [darker, lighter] = [textColor, null].map((color) => getLuminance(paint(ancestors, canvasColor, color))).sort();
    const ratio = (lighter + 0.05) / (darker + 0.05);
    const isLarge = parseFloat(style.fontSize) >= (Number(style.fontWeight) >= 700 ? 18.66 : 24);
    const owner = element.closest("[data-testid], [class^=td-]");
    const where = owner?.dataset.testid ?? owner?.getAttribute("class");
    count += 1;
    if (ratio < (isLarge ? 3 : 4.5)) failures.set(where, `${ratio.toFixed(2)}:1 in ${where}: ${text.slice(0, 30)}`);
  }
  return { failures: [...failures.values()], count };
}
