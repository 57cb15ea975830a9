// The shape of the data that the page embeds, and how its figures are put into words.
// The page's scripts are joined into one, so they share their top-level names.
/* exported report, duration, percent, clock */

/**
 * One interval, or several neighbours merged. Times are in ms, from the start of the trace.
 * @typedef {object} Point
 * @property {number} start
 * @property {number} end
 * @property {number} covered The share of the span for which there are Records.
 * @property {number} busy
 * @property {number} peak The utilization of the busiest interval.
 * @property {Record<string, number>} phases Shares of wall time, which add up to `busy`.
 * @property {number} [p99] The highest p99 lag of any interval.
 * @property {number} [max]
 * @property {string[]} [sampled] The figures that rest on part of the span.
 * @property {number} [lost]
 */

/**
 * One stall, or several neighbours merged.
 * @typedef {object} Mark
 * @property {number} start Of the worst.
 * @property {number} worst
 * @property {number} count
 * @property {string} row The id of the worst one's row, if the table has it.
 */

/** @typedef {{label: string, merged: boolean, points: Point[], marks: Mark[]}} Chart */

/** @typedef {{name: string, full: string, owner: 'user' | 'package' | 'runtime'}} Frame */

/**
 * @typedef {object} Stack
 * @property {'stalls' | 'waste' | 'busy'} kind
 * @property {number} loop An index into `loops`.
 * @property {number} culprit An index into `frames`, as is each of `path`.
 * @property {number[]} [path] The outermost first.
 * @property {number | null} [call] In its place, an index into `calls`.
 * @property {number} ms
 */

/** @typedef {[caller: number | null, frame: number]} CallEntry */

/** @typedef {{loops: string[], frames: Frame[], calls: CallEntry[], stacks: Stack[]}} Stacks */

/** @typedef {{epoch: number, span: number, threshold: number, charts: Chart[], flame: Stacks}} PageData */

/** @type {PageData} */
const report = JSON.parse(document.getElementById('data')?.textContent ?? '');

/** @param {number} ms */
function duration(ms) {
  /** @type {(value: number, unit: string) => string} */
  const scaled = (value, unit) => `${value.toFixed(value < 9.95 ? 1 : 0)} ${unit}`;
  /** @type {(value: number) => string} */
  const two = (value) => String(Math.floor(value) % 60).padStart(2, '0');
  const seconds = Math.round(ms / 1000);
  if (ms < 0.001) return `${Math.round(ms * 1e6)} ns`;
  if (ms < 0.9995) return scaled(ms * 1000, 'µs');
  if (ms < 999.5) return scaled(ms, 'ms');
  if (ms < 59_500) return scaled(ms / 1000, 's');
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${two(seconds)}s`;
  return `${Math.floor(seconds / 3600)}h ${two(seconds / 60)}m`;
}

/** @param {number} share */
function percent(share) {
  if (share <= 0) return '0%';
  return share < 0.0005 ? '<0.1%' : `${(share * 100).toFixed(share < 0.0095 ? 1 : 0)}%`;
}

/**
 * The time of day in UTC.
 * @param {number} offset In ms from the start of the trace.
 * @param {number} precision In ms: finer parts are left out.
 */
function clock(offset, precision) {
  const date = new Date(report.epoch + offset);
  if (Number.isNaN(date.getTime())) return `+${duration(offset)}`;
  const [day, time] = date.toISOString().split('T');
  const shown = time.slice(0, precision < 100 ? 12 : precision < 1000 ? 10 : precision < 60_000 ? 8 : 5);
  return report.span > 129_600_000 ? `${day.slice(-5)} ${shown}` : shown;
}
