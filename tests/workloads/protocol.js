// What the Node workloads share: the clock, and their side of the harness's line protocol.
'use strict';

const fs = require('node:fs');
const readline = require('node:readline');

const LIFETIME_MS = 120_000;

/** Nanoseconds on CLOCK_MONOTONIC. */
function now() {
  const [seconds, nanoseconds] = process.hrtime();
  return seconds * 1e9 + nanoseconds;
}

/** Runs `work`, and gives the span that it took. */
function measure(work) {
  const start = now();
  work();
  return { start_ns: start, duration_ns: now() - start };
}

/** Keeps the CPU busy without a system call, and gives the span. */
function spin(ms) {
  return measure(() => {
    const end = now() + ms * 1e6;
    while (now() < end);
  });
}

/** How many rounds of PBKDF2 take about this long on this machine. */
function roundsFor(ms) {
  const time = () => measure(() => require('node:crypto').pbkdf2Sync('a', 'b', 2000, 32, 'sha256')).duration_ns;
  return Math.ceil((2000 * ms * 1e6) / Math.min(time(), time(), time()));
}

function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

function say(answer) {
  fs.writeSync(1, `${JSON.stringify(answer)}\n`);
}

function greeting() {
  const { node, uv } = process.versions;
  return { pid: process.pid, node, uv, binary: process.execPath };
}

/** Greets from the running loop, then answers each line `name arg...` with `commands[name]`. */
function serve(commands) {
  setTimeout(() => process.exit(1), LIFETIME_MS).unref();
  const lines = readline.createInterface({ input: process.stdin });
  lines.on('line', async (line) => {
    const [name, ...args] = line.split(' ');
    say((await commands[name](...args)) ?? {});
  });
  lines.on('close', () => process.exit(0));
  setImmediate(() => say(greeting()));
}

module.exports = { LIFETIME_MS, greeting, measure, now, roundsFor, say, serve, sleep, spin };
