// Runs a piece of work in a chosen kind of callback, with nothing else in the same stretch.
'use strict';

const { once } = require('node:events');
const net = require('node:net');
const { sleep } = require('./protocol');

const QUIET_MS = 5;

async function socketPair() {
  const server = net.createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const near = net.connect(server.address().port, '127.0.0.1');
  const [[far]] = await Promise.all([once(server, 'connection'), once(near, 'connect')]);
  server.close();
  return [near, far];
}

const places = {
  timer: (callback) => setTimeout(callback, QUIET_MS),
  immediate: (callback) => setImmediate(callback),
  io(callback, near, far) {
    far.once('data', callback);
    near.write('x');
  },
  // A socket emits 'close' from the callback of uv_close, so in libuv's closing phase.
  close: (callback, near) => near.once('close', callback).destroy(),
};

async function runIn(place, work) {
  const sockets = await socketPair();
  await sleep(QUIET_MS);
  const result = await new Promise((resolve) => {
    places[place](() => setTimeout(resolve, QUIET_MS, work()), ...sockets);
  });
  sockets.forEach((socket) => socket.destroy());
  return result;
}

/** Gives what `work` returned. A rehearsal comes first, so that no code is cold in the stretch. */
async function plant(place, work, rehearsal) {
  await runIn(place, rehearsal);
  return runIn(place, work);
}

module.exports = { plant };
