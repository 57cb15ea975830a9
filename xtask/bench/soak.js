// A server that keeps giving a tracer something new to hold: stalls in functions that never ran
// before, spins, connections, pool work, workers and children. It prints a line once it listens,
// and each line on stdin makes it rest, or go on.
'use strict';

const { execFile, execSync } = require('node:child_process');
const { pbkdf2 } = require('node:crypto');
const http = require('node:http');
const { createInterface } = require('node:readline');
const { runInThisContext } = require('node:vm');
const { Worker } = require('node:worker_threads');

let count = 0;
let isResting = false;

function every(ms, deed) {
  setInterval(() => isResting || deed(), ms);
}

function inNewScript(body) {
  const name = `stall${process.pid}_${count++}`;
  return runInThisContext(`(function ${name}(next) { ${body} })`, { filename: `/new/${name}.js` });
}

// Each frame has a script of its own, so that a tracer's caches are full within five minutes.
function stallInNewCode(depth = 12) {
  const body = depth > 0 ? 'next()' : 'for (const end = Date.now() + 60; Date.now() < end; );';
  inNewScript(body)(() => stallInNewCode(depth - 1));
}

function spin(end = Date.now() + 300) {
  if (Date.now() < end) setImmediate(spin, end);
}

const server = http.createServer((request, response) => {
  pbkdf2(request.url, 'salt', 10, 16, 'sha256', (_, key) => response.end(key));
});

server.listen(0, '127.0.0.1', () => {
  const { port } = server.address();
  every(50, () => http.get({ host: '127.0.0.1', port, agent: false }, (it) => it.resume()));
  every(900, () => execFile('/bin/true'));
  every(1500, stallInNewCode);
  every(3700, () => execSync('sleep 0.08'));
  every(4100, () => new Worker('setTimeout(() => {}, 500)', { eval: true }));
  every(17000, spin);
  console.log(port);
});

createInterface({ input: process.stdin }).on('line', () => {
  isResting = !isResting;
  console.log('ok');
});
