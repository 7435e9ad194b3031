// Whatever is cut short, by us or by Streamlit, shows in full when it is pointed at.

export default function () {
  document.onmouseover = ({ target }) => {
    for (let element = target; element?.parentElement; element = element.parentElement) {
      if (element.title && !element.hasGeneratedTitle) return;
      const isOverflowing = element.scrollWidth > element.clientWidth && element.clientWidth > 0;
      const needsTitle = isOverflowing && (element.tagName === "INPUT" || getComputedStyle(element).textOverflow === "ellipsis");
      if (needsTitle) Object.assign(element, { title: element.value || element.textContent.trim(), hasGeneratedTitle: true });
      else if (element.hasGeneratedTitle) element.removeAttribute("title");
    }
  };
}
