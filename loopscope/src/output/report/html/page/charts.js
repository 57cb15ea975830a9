// One figure for each loop, on a shared time axis: its stalls, its wall time by phase, and its lag.
/* global report, duration, percent, clock, html, svg, byId, onResize, showStall */
/* exported startCharts */

/** In stacking order, each with a texture, so that none is told by its colour alone. */
const TEXTURES = {
  timers: '',
  pending: 'M0 3h6',
  idle: 'M0 3h6M3 0v6',
  prepare: 'M3 0v6',
  poll: 'M-1 1l2-2M0 6l6-6M5 7l2-2',
  check: 'M2 3h2',
  closing: 'M-1 5l2 2M0 0l6 6M5-1l2 2',
  outside: 'M0 0l6 6M0 6l6-6',
  busy: 'M1 1h1M4 4h1',
  gap: 'M-1 1l2-2M0 6l6-6M5 7l2-2',
};
const PHASES = Object.keys(TEXTURES).filter((name) => name !== 'gap');

/** Where the parts of a figure lie, in pixels. */
const PLOT = { left: 52, right: 6, marks: 16, top: 20, base: 120, lagTop: 152, lagBase: 216, height: 240 };
const OPEN_CHARTS = 3;
const TICK_STEPS = [1, 2, 5, 10, 15, 30].flatMap((n) => [n * 1000, n * 60_000])
  .concat([1, 10, 50, 100, 200, 500], [1, 2, 3, 6, 12, 24].map((hours) => hours * 3_600_000))
  .sort((a, b) => a - b);

/** @typedef {(value: number) => number} Scale */

function textures() {
  const patterns = Object.entries(TEXTURES).map(([name, d]) =>
    svg('pattern', { id: `fill-${name}`, class: name, width: 6, height: 6, patternUnits: 'userSpaceOnUse' },
      svg('rect', { width: 6, height: 6 }), svg('path', { d })));
  return svg('svg', { class: 'textures', 'aria-hidden': 'true' }, svg('defs', {}, ...patterns));
}

/** @type {(left: number, right: number, top: number, bottom: number) => string} */
const box = (left, right, top, bottom) => `M${left} ${top}H${Math.max(right, left + 1)}V${bottom}H${left}z`;

/**
 * The spans between a loop's first and last Record of which nothing is known.
 * @param {Point[]} points
 */
function gaps(points) {
  const between = points.slice(1).map((next, at) => ({ start: points[at].end, end: next.start }));
  return between.filter((gap) => gap.end - gap.start > 1);
}

/** @type {(points: Point[], x: Scale) => SVGElement[]} */
function drawWallTime(points, x) {
  /** @type {Scale} */
  const y = (share) => PLOT.base - Math.min(share, 1) * (PLOT.base - PLOT.top);
  const wait = points.map((it) => box(x(it.start), x(it.end), PLOT.top, PLOT.base)).join('');
  const below = points.map(() => 0);
  const layers = PHASES.map((phase) => {
    const boxes = points.map((it, at) => {
      const [from, share] = [below[at], it.phases[phase] ?? 0];
      below[at] += share;
      return share > 0 ? box(x(it.start), x(it.end), y(from + share), y(from)) : '';
    });
    return svg('path', { d: boxes.join(''), fill: `url(#fill-${phase})` });
  });
  const peaks = points.filter((it) => it.peak > it.busy + 0.01)
    .map((it) => `M${x(it.start)} ${y(it.peak)}H${Math.max(x(it.end), x(it.start) + 2)}`);
  const grid = [0, 0.5, 1].flatMap((share) => gridLine(y(share), percent(share), x));
  return [svg('path', { class: 'wait', d: wait }), ...grid, ...layers, svg('path', { class: 'peak', d: peaks.join('') })];
}

/** @type {(y: number, label: string, x: Scale) => SVGElement[]} */
function gridLine(y, label, x) {
  return [
    svg('path', { class: 'grid', d: `M${x(0)} ${y}H${x(report.span)}` }),
    svg('text', { x: PLOT.left - 6, y: y + 4, 'text-anchor': 'end' }, label),
  ];
}

/** On a logarithmic scale of four decades. @type {(points: Point[], x: Scale) => SVGElement[]} */
function drawLag(points, x) {
  const title = svg('text', { x: PLOT.left, y: PLOT.lagTop - 6 }, 'lag');
  if (points.every((it) => it.max === undefined)) {
    title.append(' was not measured');
    return [title];
  }
  const top = Math.ceil(Math.log10(Math.max(report.threshold, 1, ...points.map((it) => it.max ?? 0))));
  /** @type {Scale} */
  const y = (ms) => PLOT.lagTop + (Math.min(top - Math.log10(ms), 4) / 4) * (PLOT.lagBase - PLOT.lagTop);
  const maxima = points.map((it) => (it.max ? box(x(it.start), x(it.end), y(it.max), PLOT.lagBase) : ''));
  const p99 = points.map((it, at) => {
    if (it.p99 === undefined) return '';
    const joins = points[at - 1]?.p99 !== undefined && it.start - points[at - 1].end <= 1;
    return `${joins ? 'L' : 'M'}${x(it.start)} ${y(it.p99)}H${x(it.end)}`;
  });
  return [
    title,
    svg('path', { class: 'lag-max', d: maxima.join('') }),
    ...[0, 2, 4].flatMap((down) => gridLine(y(10 ** (top - down)), duration(10 ** (top - down)), x)),
    svg('path', { class: 'lag-p99', d: p99.join('') }),
  ];
}

/** @type {(points: Point[], x: Scale) => SVGElement[]} */
function drawGapsAndLosses(points, x) {
  const missing = gaps(points).map((gap) => box(x(gap.start), x(gap.end), PLOT.top, PLOT.lagBase));
  /** @type {(has: (point: Point) => unknown, y: number) => string} */
  const strip = (has, y) => points.filter(has).map((it) => box(x(it.start), x(it.end), y, y + 3)).join('');
  return [
    svg('path', { class: 'missing', fill: 'url(#fill-gap)', d: missing.join('') }),
    svg('path', { class: 'incomplete', d: strip(isIncomplete, PLOT.base + 7) }),
    svg('path', { fill: 'url(#fill-prepare)', d: strip((it) => it.sampled, PLOT.base + 2) }),
  ];
}

/** @param {Point} point */
function isIncomplete(point) {
  return point.covered < 1 || Boolean(point.lost);
}

/** @type {(mark: Mark) => string} */
const markWords = (mark) =>
  mark.count > 1 ? `${mark.count} stalls, worst ${duration(mark.worst)}` : `stall of ${duration(mark.worst)}`;

/** @type {(marks: Mark[], x: Scale) => SVGElement[]} */
function drawMarks(marks, x) {
  const worst = Math.max(1, ...marks.map((mark) => mark.worst));
  return marks.map((mark) => {
    const [left, size] = [x(mark.start), 4 + 8 * Math.sqrt(mark.worst / worst)];
    const pointer = `M${left} ${PLOT.marks}l${size / 2} ${-size}h${-size}z`;
    const d = pointer + box(left, x(mark.start + mark.worst), PLOT.marks, PLOT.marks + 2);
    const shape = svg('path', { class: 'mark', d }, svg('title', {}, markWords(mark)));
    shape.addEventListener('click', () => showStall(mark.row));
    return shape;
  });
}

/** @type {(width: number, x: Scale) => SVGElement[]} */
function drawTimeAxis(width, x) {
  const least = report.span / Math.max(width / 110, 1);
  const step = TICK_STEPS.find((it) => it >= least) ?? least;
  const first = (step - (report.epoch % step)) % step;
  const ticks = Array.from({ length: Math.floor(report.span / step) + 1 }, (_, n) => first + n * step);
  return ticks.filter((at) => at <= report.span && x(at) < width - 32).flatMap((at) => [
    svg('path', { class: 'grid', d: `M${x(at)} ${PLOT.lagBase}v5` }),
    svg('text', { x: x(at), y: PLOT.lagBase + 17, 'text-anchor': 'middle' }, clock(at, step)),
  ]);
}

/** @type {(chart: Chart, point: Point) => string} */
function pointWords(chart, point) {
  const length = point.end - point.start;
  const phases = Object.entries(point.phases).filter(([name]) => name !== 'busy').sort((a, b) => b[1] - a[1]);
  const shares = phases.map(([name, share]) => `${name} ${percent(share)}`).join(', ');
  const marks = chart.marks.filter((it) => it.start < point.end && it.start + it.worst > point.start);
  return [
    `${clock(point.start, length)} for ${duration(length)}`,
    `${percent(point.busy)} busy${shares && ` (${shares})`}`,
    chart.merged && `peak ${percent(point.peak)}`,
    point.max !== undefined && `lag p99 ${chart.merged ? 'up to ' : ''}${duration(point.p99 ?? 0)}, max ${duration(point.max)}`,
    marks.length > 0 && markWords(marks.reduce((a, b) => ({ ...a, count: a.count + b.count, worst: Math.max(a.worst, b.worst) }))),
    point.sampled && `sampled: ${point.sampled.join(', ')}`,
    point.covered < 1 && `no data for ${percent(1 - point.covered)} of it`,
    point.lost && `${point.lost} events lost`,
  ].filter(Boolean).join(' · ');
}

/** The key to what this chart has in it. @param {Chart} chart */
function legend({ points, marks, merged }) {
  /** @type {(words: string, attributes: Attributes) => HTMLElement} */
  const item = (words, attributes) => html('li', {},
    svg('svg', { width: 14, height: 12, 'aria-hidden': 'true' }, svg('path', { d: box(0, 14, 0, 12), ...attributes })), words);
  const phases = PHASES.filter((phase) => points.some((it) => it.phases[phase] >= 0.005));
  const items = [
    marks.length > 0 && item('stall', { class: 'mark', d: 'M7 12l5-11h-10z' }),
    item('poll wait', { class: 'wait' }),
    ...phases.map((phase) => item(phase === 'busy' ? 'busy, phase unknown' : phase, { fill: `url(#fill-${phase})` })),
    merged && item('busiest interval', { class: 'peak', d: 'M0 6h14' }),
    item(merged ? 'highest p99 lag' : 'p99 lag', { class: 'lag-p99', d: 'M0 9h5v-6h9' }),
    item('max lag', { class: 'lag-max' }),
    points.some((it) => it.sampled) && item('sampled', { fill: 'url(#fill-prepare)', d: box(0, 14, 5, 8) }),
    points.some(isIncomplete) && item('incomplete', { class: 'incomplete', d: box(0, 14, 5, 8) }),
    gaps(points).length > 0 && item('no data', { fill: 'url(#fill-gap)' }),
  ];
  return html('ul', { class: 'legend' }, ...items.filter((it) => it !== false));
}

/** @type {(parent: HTMLElement, chart: Chart) => void} */
function addChart(parent, chart) {
  const { points, marks, label } = chart;
  const hint = 'Point at the chart, or use the arrow keys, for the figures of a moment.';
  const plot = svg('svg', { height: PLOT.height, tabindex: 0, role: 'img', 'aria-label': `${label} over time` });
  const [frame, readout] = [html('div', { class: 'plot' }, plot), html('p', { class: 'readout', role: 'status' }, hint)];
  const cursor = svg('path', { class: 'cursor' });
  parent.append(html('figure', { class: 'card' }, html('figcaption', {}, html('h3', {}, label), legend(chart)), frame, readout));

  let [inner, chosen] = [1, -1];
  /** @type {Scale} */
  const x = (ms) => Math.round(PLOT.left + Math.min(ms / report.span, 1) * inner);
  /** @param {number} at */
  const choose = (at) => {
    const point = points[(chosen = at)];
    readout.textContent = point ? pointWords(chart, point) : 'No data for this moment.';
    cursor.setAttribute('d', point ? box(x(point.start), x(point.end), PLOT.top, PLOT.lagBase) : '');
  };
  onResize(frame, (width) => {
    inner = width - PLOT.left - PLOT.right;
    cursor.removeAttribute('d');
    const layers = [drawWallTime(points, x), drawLag(points, x), drawGapsAndLosses(points, x), drawTimeAxis(width, x)];
    plot.replaceChildren(...layers.flat(), cursor, ...drawMarks(marks, x));
  });
  for (const type of /** @type {const} */ (['pointermove', 'pointerdown'])) {
    plot.addEventListener(type, (event) => {
      const left = event.clientX - plot.getBoundingClientRect().left;
      choose(points.findIndex((it) => x(it.start) <= left && left <= x(it.end) + 1));
    });
  }
  plot.addEventListener('keydown', (event) => {
    const to = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: points.length }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    choose(Math.max(0, Math.min(to, points.length - 1)));
  });
}

function startCharts() {
  const parent = byId('charts', HTMLElement);
  parent.append(textures());
  const rest = report.charts.slice(OPEN_CHARTS);
  const more = html('details', {}, html('summary', { class: 'note' }, `${rest.length} more of the loops`));
  for (const chart of report.charts.slice(0, OPEN_CHARTS)) addChart(parent, chart);
  if (rest.length > 0) parent.append(more);
  more.addEventListener('toggle', () => rest.forEach((chart) => addChart(more, chart)), { once: true });
}
