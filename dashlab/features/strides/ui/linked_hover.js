// Hovering over a cell of a stride map outlines every cell with the same address. Plotly has no such link of its own,
// and asking the server would take a rerun for each move of the pointer.
if (!window.dashlabLinkedHover) {
  window.dashlabLinkedHover = true;
  const outline = (chart, address) => {
    const addresses = chart.data[0].customdata;
    chart.querySelectorAll(".barlayer .point path").forEach((cell, at) => {
      cell.classList.toggle("linked", addresses[at] === address);
    });
  };
  const linked = new WeakMap();
  document.addEventListener("pointerover", (event) => {
    const chart = event.target.closest?.("[class*=st-key-stride_map] .js-plotly-plot");
    // Plotly gives the element a new `on` whenever it draws it from scratch.
    if (!chart?.on || linked.get(chart) === chart.on) return;
    linked.set(chart, chart.on);
    chart.on("plotly_hover", (hover) => outline(chart, hover.points[0].customdata));
    chart.on("plotly_unhover", () => outline(chart, null));
  });
}
