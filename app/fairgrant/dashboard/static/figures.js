// The traces and the layout of each kind of chart.

// The library reads labels as a small HTML, and its templates as a language. Text goes only through this.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const faded = (colour, alpha) => colour.replace("rgb(", "rgba(").replace(")", `, ${alpha})`);
const round = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 2 : value < 100 ? 1 : 0 });

// The library has no time zones, so it is given the local time as if that were UTC.
function local(seconds) {
  const offset = new Date(seconds * 1000).getTimezoneOffset() * 60;
  return new Date((seconds - offset) * 1000).toISOString().slice(0, -1);
}

function duration(seconds) {
  const [size, unit] = [[3600, "h"], [60, "m"], [1, "s"]].find(([each]) => seconds >= each) ?? [0.001, "ms"];
  return seconds ? `${+(seconds / size).toFixed(1)}${unit}` : "0";
}

function timeAxis(start, stop, width) {
  const span = stop - start;
  return {
    type: "date",
    range: [local(start), local(stop)],
    nticks: Math.max(3, Math.floor(width / 90)),
    tickformat: span < 2 ? "%M:%S.%L" : span < 600 ? "%H:%M:%S" : span < 2 * 86400 ? "%H:%M" : "%b %-d",
    hoverformat: span < 86400 ? "%H:%M:%S" : "%b %-d, %H:%M",
  };
}

function lines(spec, colours, width) {
  const layers = spec.lines.filter((line) => line.style === "layer");
  const stacked = spec.x.map((_, place) => layers.reduce((sum, line) => sum + line.y[place], 0));
  const most = Math.max(spec.top, ...stacked, ...spec.lines.flatMap((line) => line.y));
  const power = spec.unit === "memory" ? (most ? Math.min(Math.max(Math.floor(Math.log2(most) / 10), 0), 5) : 3) : 0;
  const suffix = spec.unit === "memory" ? ` ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}` : "";
  const traces = [];
  // A trace for each unbroken run, since a filled area would bridge a gap.
  const breaks = [-1, ...[...spec.x.keys()].filter((place) => spec.x[place] === null), spec.x.length];
  for (const line of spec.lines) {
    const colour = colours[line.colour];
    if (line.style === "layer" && !line.y.some(Boolean)) continue;
    const style = {
      line: { line: { color: colour, width: 1.7 } },
      area: { line: { color: colour, width: 1.7 }, fill: "tozeroy", fillcolor: faded(colour, 0.17) },
      layer: { line: { color: colours.card, width: 0.6 }, fillcolor: faded(colour, 0.85) },
      limit: { line: { color: colour, width: 1.3, dash: "2px,2px" } },
    }[line.style];
    for (let run = 1; run < breaks.length; run++) {
      const cut = (values) => values.slice(breaks[run - 1] + 1, breaks[run]);
      const y = cut(line.y).map((value) => (value === null ? null : value / 1024 ** power));
      traces.push({
        x: cut(spec.x).map(local),
        y,
        mode: y.length === 1 ? "markers" : "lines",
        marker: { color: colour, size: 4 },
        ...style,
        ...(line.style === "layer" && { stackgroup: `run ${run}` }),
        hoverinfo: "x+text",
        hovertext: y.map((value) => `${plain(line.name)}: ${round(value ?? 0)}${suffix}`),
      });
    }
  }
  const top = most / 1024 ** power || 1;
  return {
    traces,
    layout: {
      hovermode: "x unified",
      xaxis: { ...timeAxis(...spec.range, width), spikecolor: colours.edge, spikethickness: 1, spikedash: "solid" },
      yaxis: { range: [-top * 0.02, top * 1.06], nticks: 4, ticksuffix: suffix, zeroline: true, zerolinecolor: colours.edge },
    },
  };
}

function look({ role, state }, colours) {
  if (state === "failed" || state === "lost") return { colour: colours.bad, hatch: "" };
  if (state === "preempted" || state === "cancelled") return { colour: colours.q, hatch: "\\" };
  return { colour: colours[role], hatch: state === "superseded" ? "/" : "" };
}

function hatched(colour, shape) {
  return { shape, fgcolor: colour, bgcolor: "rgba(0,0,0,0)", size: 5, solidity: 0.35, fillmode: "replace" };
}

function describe(bar) {
  const [job, stage, task, attempt] = bar.task;
  const outcome = bar.role === "plain" ? bar.state : ({ succeeded: "won", superseded: "lost" }[bar.state] ?? bar.state);
  const role = { plain: `Attempt ${attempt}`, original: "Original", copy: "Copy" }[bar.role];
  return `<b>Job ${job}, ${plain(stage)} ${task}</b><br>${role} on ${plain(bar.node)}: ${outcome}, ${duration(bar.end - bar.start)}`;
}

function timeline(spec, colours, width) {
  const at = (seconds) => local(spec.origin + seconds);
  const last = Math.max(0.01, ...spec.bars.map((bar) => bar.end));
  const lanes = spec.nodes.at(-1).first + spec.nodes.at(-1).lanes;
  const size = Math.min(Math.max((spec.height - 36) / lanes, 6), 12);
  const groups = Map.groupBy(spec.bars, (bar) => JSON.stringify(look(bar, colours)));
  const traces = [...groups.values()].map((bars) => {
    const { colour, hatch } = look(bars[0], colours);
    // Neighbours get a hair of space, and the briefest attempt stays visible.
    const pixel = last / width;
    return {
      type: "bar",
      orientation: "h",
      base: bars.map((bar) => at(bar.start)),
      x: bars.map((bar) => Math.max(bar.end - bar.start - 1.5 * pixel, 1.5 * pixel) * 1000),
      y: bars.map((bar) => bar.lane),
      width: 0.72,
      marker: { color: colour, pattern: hatched(colour, hatch), line: { color: colour, width: hatch ? 1 : 0 } },
      customdata: bars.map((bar) => bar.task),
      hoverinfo: "text",
      hovertext: bars.map(describe),
    };
  });
  const originals = Map.groupBy(spec.bars.filter((bar) => bar.role === "original"), (bar) => bar.task.slice(0, 3).join());
  const links = spec.bars
    .filter((bar) => bar.role === "copy")
    .map((copy) => [copy, originals.get(copy.task.slice(0, 3).join())?.findLast((bar) => bar.task[3] < copy.task[3])])
    .filter(([, original]) => original);
  traces.push({
    x: links.flatMap(([copy]) => [at(copy.start), at(copy.start), null]),
    y: links.flatMap(([copy, original]) => [original.lane, copy.lane, null]),
    mode: "lines",
    line: { color: colours.copy, width: 1, dash: "2px,2px" },
    hoverinfo: "skip",
  });
  const mark = (symbol, color, scale, edge, wanted) => {
    const bars = spec.bars.filter(wanted);
    const marker = { symbol, color, size: size * scale, line: { color: colours.card, width: 1 } };
    traces.push({ x: bars.map((bar) => at(bar[edge])), y: bars.map((bar) => bar.lane), mode: "markers", marker, hoverinfo: "skip" });
  };
  mark("diamond", colours.copy, 0.95, "start", (bar) => bar.role === "copy");
  mark("star", colours.text, 1.15, "end", (bar) => bar.role !== "plain" && bar.state === "succeeded");
  mark("x", colours.bad, 0.9, "end", (bar) => bar.state === "failed" || bar.state === "lost");
  mark("triangle-right", colours.text, 0.7, "end", (bar) => bar.state === "running");
  const rule = (y) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: { color: colours.line, width: 1 } });
  const longest = width < 500 ? 9 : 24;
  return {
    traces,
    layout: {
      barmode: "overlay",
      hovermode: "closest",
      shapes: spec.nodes.map((node) => rule(node.first + node.lanes)),
      xaxis: { ...timeAxis(spec.origin - last * 0.005, spec.origin + last * 1.02, width), showgrid: true },
      yaxis: {
        range: [lanes + 0.05, -1],
        showgrid: false,
        tickvals: spec.nodes.map((node) => node.first + (node.lanes - 1) / 2),
        ticktext: spec.nodes.map(({ name }) => plain(name.length > longest ? `…${name.slice(1 - longest)}` : name)),
        tickfont: { color: colours.text, size: 12 },
      },
    },
  };
}

function spread(spec, colours) {
  const looks = { succeeded: [colours.plain, ""], running: [colours.accent, "."], superseded: [colours.original, "/"] };
  const traces = Object.entries(spec.counts).map(([state, counts]) => {
    const [colour, hatch] = looks[state];
    const bins = [...counts.keys()].filter((bin) => counts[bin]);
    return {
      type: "bar",
      x: bins.map((bin) => (bin + 0.5) * spec.width),
      y: bins.map((bin) => counts[bin]),
      width: spec.width * 0.86,
      marker: { color: colour, pattern: hatched(colour, hatch), line: { color: colour, width: hatch ? 1 : 0 } },
      hoverinfo: "text",
      hovertext: bins.map((bin) => `${counts[bin]} ${state}, ${duration(bin * spec.width)} to ${duration((bin + 1) * spec.width)}`),
    };
  });
  const end = spec.counts.succeeded.length * spec.width;
  const steps = [0.001, 0.01, 0.1, 1].flatMap((ten) => [ten, 2 * ten, 5 * ten]).concat(10, 20, 60, 120, 300, 600, 1800, 3600);
  const step = steps.find((each) => end / each <= 7) ?? Math.ceil(end / 7 / 3600) * 3600;
  const ticks = Array.from({ length: Math.floor(end / step) + 1 }, (_, place) => place * step);
  // A label goes on the side away from the other mark, or where there is no room for that, a row higher.
  const marks = spec.marks.map(({ at, label }) => {
    const isThreshold = label.startsWith("threshold");
    const before = isThreshold ? at > end * 0.75 : at > end * 0.2;
    return { at, label, before, raised: before === isThreshold, colour: isThreshold ? colours.copy : colours.muted };
  });
  return {
    traces,
    layout: {
      barmode: "stack",
      margin: { l: 26, r: 8, t: marks.some((mark) => mark.raised) ? 38 : 24, b: 22 },
      xaxis: { range: [0, end], tickvals: ticks, ticktext: ticks.map(duration) },
      yaxis: { nticks: 4, tickformat: "~r", zeroline: true, zerolinecolor: colours.edge },
      shapes: marks.map(({ at, raised, colour }) => ({
        type: "line",
        x0: at,
        x1: at,
        yref: "paper",
        y0: 0,
        y1: raised ? 1.24 : 1.12,
        line: { color: colour, width: 1.5, dash: "4px,3px" },
      })),
      annotations: marks.map(({ at, label, before, raised, colour }) => ({
        text: plain(label),
        font: { color: colour, size: 12 },
        showarrow: false,
        x: at,
        xanchor: before ? "right" : "left",
        xshift: before ? -3 : 3,
        yref: "paper",
        y: 1,
        yanchor: "bottom",
        yshift: raised ? 17 : 2,
      })),
    },
  };
}

export const KINDS = { lines, timeline, spread };
