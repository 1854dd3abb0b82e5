// Each chart's data is in the element after it. Its text and grid take the colours of the reader's theme.
function drawCharts() {
  const style = getComputedStyle(document.body);
  const rule = style.getPropertyValue("--rule");
  const axis = { gridcolor: rule, zerolinecolor: rule };
  const template = {
    layout: {
      font: { color: style.color, family: style.fontFamily },
      hoverlabel: { bgcolor: style.backgroundColor, bordercolor: rule, font: { color: style.color } },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      xaxis: { ...axis, showgrid: false },
      yaxis: axis,
    },
  };
  for (const place of document.querySelectorAll(".chart")) {
    const { data, layout } = JSON.parse(place.nextElementSibling.textContent);
    place.style.height = `${layout.height}px`;
    Plotly.newPlot(place, data, { ...layout, template }, { displayModeBar: false, responsive: true });
  }
}

drawCharts();
matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", drawCharts);
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((part) => (part.open = true)));
