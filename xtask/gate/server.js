// The server that `cargo xtask gate` checks. PLANT names the regression that it has, if any. It
// also measures itself with monitorEventLoopDelay, and adds the longest delay to the file DELAYS.
'use strict';

const fs = require('node:fs');
const http = require('node:http');
const { monitorEventLoopDelay } = require('node:perf_hooks');

const { PLANT, DELAYS } = process.env;
const catalogue = Array.from({ length: 20 }, (_, id) => ({ id, name: `item ${id}`, price: id * 1.5 }));
const delays = monitorEventLoopDelay();
const never = new Int32Array(new SharedArrayBuffer(4));
let requests = 0;

function render(rounds) {
  let body = '';
  for (let round = 0; round < rounds; round++) body = JSON.stringify(JSON.parse(JSON.stringify(catalogue)));
  return body;
}

/** A stall that the baseline has too. */
function rotateKeys() {
  Atomics.wait(never, 0, 0, 12);
}

/** Takes 30 ms of CPU time, however long that is by the wall clock. */
function auditRequest() {
  const start = process.cpuUsage();
  for (let used = 0; used < 30_000; ) {
    const { user, system } = process.cpuUsage(start);
    used = user + system;
  }
}

function awaitShutdown() {
  if (!process.exitCode) setImmediate(awaitShutdown);
}

const server = http.createServer((request, response) => {
  if (requests++ === 0) delays.enable();
  if (requests % 150 === 0) rotateKeys();
  if (PLANT === 'block' && requests % 100 === 50) auditRequest();
  response.end(render(PLANT === 'cost' ? 60 : 40));
});
server.listen(0, '127.0.0.1');
if (PLANT === 'spin') awaitShutdown();

process.on('SIGTERM', () => {
  fs.appendFileSync(DELAYS, `${delays.max / 1e6}\n`);
  process.exit(0);
});
setTimeout(() => process.exit(1), 60_000);
