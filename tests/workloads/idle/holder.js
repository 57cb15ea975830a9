// Holds what a loop can hold, and gives Node's own account of it.
'use strict';

const { execSync, spawn } = require('node:child_process');
const dgram = require('node:dgram');
const { once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const net = require('node:net');
const v8 = require('node:v8');
const { Worker } = require('node:worker_threads');
const { say, serve, sleep } = require('../protocol');

const HOUR_MS = 3_600_000;
const kept = [];
let sum = 0;

function sweepSessions() {} // line: sweepSessions

function onOrder(request, response) { // line: onOrder
  if (request.url !== '/hang') response.end();
}

function expire() {} // line: expire

function weigh(at) {
  return (at * 31) % 7;
}

function rankForever() { // line: rankForever
  for (let at = 0; ; at++) sum += at % 3;
}

function weighForever() {
  for (let at = 0; ; at++) sum += weigh(at);
}

function matchForever() {
  return /^(a+)+$/.test(`${'a'.repeat(64)}!`);
}

function waitForever() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100_000); // line: waitForever
}

function spawnForever() {
  execSync('sleep 100'); // line: spawnForever
}

async function listen(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return server.address().port;
}

const orders = (count) => Array.from({ length: count }, (_, at) => ({ at, name: `order ${at}` }));

serve({
  /** A closed server, and what a pool and a cache have left behind. */
  async leave() {
    const store = net.createServer((socket) => socket.unref()).unref();
    const port = await listen(store);
    await once(net.connect(port, '127.0.0.1'), 'connect');
    setInterval(sweepSessions, 60_000);
    const web = http.createServer();
    await listen(web);
    await new Promise((resolve) => web.close(resolve));
    return { port };
  },
  async open(folder) {
    const port = await listen(http.createServer(onOrder));
    await once(net.createServer().listen(`${folder}/socket`), 'listening');
    await once(dgram.createSocket('udp4').bind(0, '127.0.0.1'), 'listening');
    await once(spawn('sleep', ['100'], { stdio: 'ignore' }), 'spawn');
    fs.watch(folder);
    for (let at = 1; at <= 3; at++) setTimeout(expire, at * HOUR_MS);
    setTimeout(expire, HOUR_MS).unref();
    clearTimeout(setTimeout(expire, HOUR_MS));
    execSync(`mkfifo ${folder}/fifo`);
    fs.open(`${folder}/fifo`, () => {});
    await sleep(50);
    return { port };
  },
  async worker() {
    const code = 'setInterval(function tend() {}, 70000); require("worker_threads").parentPort.postMessage(0)';
    await once(new Worker(code, { eval: true, resourceLimits: { maxOldGenerationSizeMb: 64 } }), 'message');
  },
  /** Has another thread use up any quota. */
  hog: () => once(new Worker('for (;;);', { eval: true }), 'online'),
  account() {
    const report = Object.assign(process.report, { excludeNetwork: true }).getReport();
    return { resources: process.getActiveResourcesInfo(), libuv: report.libuv };
  },
  fill(count) {
    kept.push(orders(Number(count)), new Array(1 << 20).fill(0.5));
    global.gc();
  },
  heap: () => ({ spaces: v8.getHeapSpaceStatistics() }),
  /** So many timers, with so many delays between them. */
  async crowd(timers, delays) {
    for (let at = 0; at < Number(timers); at++) setTimeout(expire, HOUR_MS + (at % delays));
    const server = http.createServer(onOrder);
    server.keepAliveTimeout = 0;
    await once(server.listen({ port: 0, host: '127.0.0.1', backlog: 4096 }), 'listening');
    return { port: server.address().port };
  },
  /** Links the fifth of ten timers back to the second. */
  circle() {
    const timers = Array.from({ length: 10 }, () => setTimeout(expire, HOUR_MS)).reverse();
    timers[4]._idleNext = timers[1];
  },
  /** Replaces its timers and its handles all the time. */
  churn() {
    const timers = Array.from({ length: 20_000 }, () => setTimeout(expire, HOUR_MS));
    const sockets = Array.from({ length: 2000 }, () => dgram.createSocket('udp4'));
    (function replace(turn) {
      for (let at = turn % 97; at < timers.length; at += 97) {
        clearTimeout(timers[at]);
        timers[at] = setTimeout(expire, HOUR_MS);
        sockets[at]?.close();
        if (at < sockets.length) sockets[at] = dgram.createSocket('udp4');
      }
      setImmediate(replace, turn + 1);
    })(0);
  },
  freeze(name) {
    say({});
    ({ rankForever, weighForever, matchForever, waitForever, spawnForever })[name]();
    return { sum };
  },
  /** Takes so many megabytes outside the heap. */
  swell(megabytes) {
    say({});
    while (kept.length < Number(megabytes)) kept.push(Buffer.alloc(1 << 20, 1));
  },
  raise(signal) {
    say({});
    process.kill(process.pid, Number(signal));
  },
});
