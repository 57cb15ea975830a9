// Usage: shoppers.js PORT TROUBLE...
// Brings about each kind of trouble in server.js in turn, over and over. It ends when stdin closes, or with
// the server.
'use strict';

const http = require('node:http');
const net = require('node:net');
const { setTimeout: sleep } = require('node:timers/promises');

const [port, ...troubles] = process.argv.slice(2);
const agent = new http.Agent({ keepAlive: true });

function get(path, signal) {
  return new Promise((resolve) => {
    http
      .get({ host: '127.0.0.1', port, path, agent, signal }, (response) => response.on('close', resolve).resume())
      .on('error', (error) => (error.code === 'ECONNREFUSED' ? process.exit() : resolve()));
  });
}

// Each shopper has one request at a time, so that a stall of the server builds no backlog.
async function shop({ shoppers, paths, pauseMs, seconds }) {
  const end = Date.now() + seconds * 1000;
  const visit = async () => {
    for (let turn = 0; Date.now() < end; turn++) {
      if (pauseMs) await sleep(pauseMs);
      await get(paths[turn % paths.length], AbortSignal.timeout(seconds * 1000));
    }
  };
  await Promise.all(Array.from({ length: shoppers }, visit));
}

const blocking = ['/reports/may', '/orders/7/invoice', `/coupons/${'A'.repeat(25)}!`];
const browsing = (seconds) => ({ shoppers: 4, paths: ['/products'], pauseMs: 100, seconds });
const plans = {
  frozen: [browsing(7), { shoppers: 1, paths: blocking, pauseMs: 1500, seconds: 6 }],
  waiting: [browsing(11), { shoppers: 25, paths: ['/checkout'], seconds: 11 }],
  busy: [{ shoppers: 8, paths: ['/products'], seconds: 7 }],
  memory: [
    { shoppers: 1, paths: ['/track'], pauseMs: 12, seconds: 4 },
    { shoppers: 1, paths: ['/track'], pauseMs: 30, seconds: 60 },
  ],
};

async function main() {
  for (let turn = 0; ; turn++) await Promise.all(plans[troubles[turn % troubles.length]].map(shop));
}

net.createServer((socket) => socket.on('error', () => {}).resume()).listen(port, '127.0.0.2');
process.stdin.on('end', () => process.exit()).resume();
main();
