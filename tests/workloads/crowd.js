// Starts as many idle cluster workers as its argument says, and ends them a second after the last.
'use strict';

const cluster = require('node:cluster');
const { once } = require('node:events');
const { sleep } = require('./protocol.js');

async function lead(count) {
  const workers = Array.from({ length: count }, () => cluster.fork());
  await Promise.all(workers.map((worker) => once(worker, 'online')));
  await sleep(1000);
  workers.forEach((worker) => worker.process.kill());
}

if (cluster.isPrimary) lead(Number(process.argv[2]));
