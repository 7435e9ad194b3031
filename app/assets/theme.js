// Streamlit sets color-scheme on its own root element, and draws dialogs and popovers outside it. Our light-dark()
// colors need it there too.

export default function () {
  const app = document.querySelector("[data-testid=stApp]");
  const copyColorScheme = () => (document.documentElement.style.colorScheme = getComputedStyle(app).colorScheme);
  copyColorScheme();
  window.traindeckThemeObserver?.disconnect();
  window.traindeckThemeObserver = new MutationObserver(copyColorScheme);
  window.traindeckThemeObserver.observe(app, { attributeFilter: ["class"] });
}
