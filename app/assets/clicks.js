// Goes before each component's own code. Streamlit drops a trigger, or sends it twice, when a live update crosses it.
// So clicks are numbered, and stay in the component's state until Python has handled them.

function createClickReporter({ data, parentElement, setStateValue }) {
  parentElement.clicks = (parentElement.clicks ?? []).filter(([number]) => number > data.handled);
  return (pick) => {
    window.traindeckClicks = (window.traindeckClicks ?? 0) + 1;
    parentElement.clicks = [...parentElement.clicks, [window.traindeckClicks, pick]];
    setStateValue("clicks", parentElement.clicks);
  };
}
