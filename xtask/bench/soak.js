// A server that keeps giving a tracer something new to hold: stalls in functions that never ran
// before, spins, connections, pool work, workers and children. It prints a line once it listens.
'use strict';

const { execFile, execSync } = require('node:child_process');
const { pbkdf2 } = require('node:crypto');
const http = require('node:http');
const { runInThisContext } = require('node:vm');
const { Worker } = require('node:worker_threads');

let count = 0;

function stallInNewCode() {
  const name = `stall${process.pid}_${count++}`;
  const body = 'for (const end = Date.now() + 60; Date.now() < end; );';
  runInThisContext(`(function ${name}() { ${body} })`, { filename: `/generated/${name}.js` })();
}

function spin(end = Date.now() + 300) {
  if (Date.now() < end) setImmediate(spin, end);
}

const server = http.createServer((request, response) => {
  pbkdf2(request.url, 'salt', 10, 16, 'sha256', (_, key) => response.end(key));
});

server.listen(0, '127.0.0.1', () => {
  const { port } = server.address();
  setInterval(() => http.get({ host: '127.0.0.1', port, agent: false }, (it) => it.resume()), 50);
  setInterval(stallInNewCode, 1500);
  setInterval(() => execSync('sleep 0.08'), 3700);
  setInterval(() => execFile('/bin/true'), 900);
  setInterval(() => new Worker('setTimeout(() => {}, 500)', { eval: true }), 4100);
  setInterval(spin, 17000);
  console.log(port);
});
