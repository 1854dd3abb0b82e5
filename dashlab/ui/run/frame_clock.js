// Tells the server which frame the browser has shown, once it has been on the screen for long enough.
// A hidden tab gets no animation frames, so it asks for nothing.
export default function ({ data, setStateValue }) {
  let timer;
  const painting = requestAnimationFrame(() => {
    timer = setTimeout(() => setStateValue("shown", data.moment), data.milliseconds);
  });
  return () => {
    cancelAnimationFrame(painting);
    clearTimeout(timer);
  };
}
