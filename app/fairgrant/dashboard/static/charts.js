// Drawing what dashboard/charts.py describes. The library is large, so it loads when a chart first nears the screen.

import { KINDS } from "./figures.js";

const html = document.documentElement;
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: "reset" };
const drawn = new Map();
let library;

function loadLibrary() {
  library ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), {
      src: new URL("plotly.min.js", import.meta.url),
      onload: resolve,
      onerror: () => {
        library = null;
        reject(new Error("the chart library did not load"));
      },
    });
    document.head.append(script);
  });
  return library;
}

// The library cannot read CSS variables, so an element resolves them.
function palette() {
  const probe = document.head.appendChild(document.createElement("meta"));
  const queues = [...Array(10).keys(), ""].map((number) => `q${number}`);
  const names = ["text", "muted", "line", "edge", "card", "accent", "bad", "plain", "original", "copy", ...queues];
  const colours = {};
  for (const name of names) {
    probe.style.color = `var(--${name})`;
    colours[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  return colours;
}

function isNear(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > -innerHeight && top < 2 * innerHeight;
}

let drawing = false;
let again = false;
let readUntil = 0;

export async function drawCharts() {
  again = drawing;
  if (drawing) return;
  drawing = true;
  try {
    await drawStale();
  } finally {
    drawing = false;
    if (again) drawCharts();
  }
}

async function drawStale() {
  for (const element of [...drawn.keys()].filter((each) => !each.isConnected)) {
    Plotly.purge(element);
    drawn.delete(element);
  }
  const elements = [...document.querySelectorAll("[data-chart]")].filter(isNear);
  if (!elements.length) return;
  await loadLibrary();
  const colours = palette();
  for (const element of elements) {
    const state = [element.dataset.chart, colours.text, element.clientWidth].join();
    // Redrawing would take away the label that is being read.
    const isRead = drawn.has(element) && element.matches(":hover") && performance.now() < readUntil;
    if (drawn.get(element) === state || isRead || !element.isConnected) continue;
    await draw(element, JSON.parse(element.dataset.chart), colours);
    drawn.set(element, state);
    await new Promise((resolve) => setTimeout(resolve));
  }
}

async function draw(element, spec, colours) {
  const { traces, layout } = KINDS[spec.kind](spec, colours, element.clientWidth);
  const axis = { fixedrange: true, zeroline: false, gridcolor: colours.line, automargin: true, ticklabelstandoff: 5 };
  const font = { family: getComputedStyle(document.body).fontFamily, size: 11, color: colours.muted };
  await Plotly.react(
    element,
    traces,
    {
      width: element.clientWidth,
      height: element.clientHeight,
      font,
      showlegend: false,
      dragmode: false,
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      margin: { l: 26, r: 4, t: 8, b: 22 },
      hoverlabel: { bgcolor: colours.card, bordercolor: colours.edge, font: { ...font, size: 12, color: colours.text } },
      ...layout,
      xaxis: { ...axis, showgrid: false, tickangle: 0, ...layout.xaxis },
      yaxis: { ...axis, ...layout.yaxis },
    },
    CONFIG,
  );
  if (spec.kind === "timeline" && !drawn.has(element)) element.on("plotly_click", openAttempt);
}

function openAttempt({ points: [{ customdata }] }) {
  const [job, stage, task, attempt] = customdata;
  location.assign(`${html.dataset.root}jobs/${job}?${new URLSearchParams({ stage, task, attempt })}#log`);
}

addEventListener("scroll", drawCharts, { passive: true });
addEventListener("pointermove", () => (readUntil = performance.now() + 5000), { passive: true });
addEventListener("resize", drawCharts);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
