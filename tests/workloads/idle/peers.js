// The other ends of a service's connections: its clients, and its store.
'use strict';

const { once } = require('node:events');
const net = require('node:net');
const { serve, sleep } = require('../protocol');

const requestFor = (path, headers = '') => `GET ${path} HTTP/1.1\r\nHost: test\r\n${headers}\r\n`;
const clients = [];

/** Opens so many connections, a few hundred at a time, and gives each to `use`. */
async function connect(port, count, use) {
  for (let left = Number(count); left > 0; left -= 250) {
    await Promise.all(Array.from({ length: Math.min(left, 250) }, async () => {
      const socket = net.connect(Number(port), '127.0.0.1').on('error', () => {});
      clients.push(socket);
      await once(socket, 'connect');
      await use(socket.resume());
    }));
  }
}

function exchange(socket, text) {
  socket.write(text);
  return once(socket, 'data');
}

serve({
  /** It answers `ping` alone. */
  async store() {
    const server = net.createServer((socket) => {
      socket.on('error', () => {});
      socket.on('data', (data) => `${data}` === 'ping' && socket.write('pong'));
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    return { port: server.address().port };
  },
  /** Sends, and does not wait. */
  send: (port, count, path) => connect(port, count, (socket) => socket.write(requestFor(path))),
  /** Waits for the reply to begin, and stays connected. */
  get: (port, count, path) => connect(port, count, (socket) => exchange(socket, requestFor(path))),
  /** Asks again after each reply and a pause. */
  repeat: (port, count, path, pause) => connect(port, count, (socket) => {
    socket.on('data', async (data) => {
      if (!`${data}`.startsWith('HTTP')) return;
      await sleep(Number(pause));
      socket.write(requestFor(path));
    });
    socket.write(requestFor(path));
  }),
  /** One more request on a new connection every so often. */
  trickle(port, path, pause) {
    setInterval(() => connect(port, 1, (socket) => socket.write(requestFor(path))), Number(pause));
  },
  /** The client is the last to send: an empty text frame, which asks for no reply. */
  websocket: (port, count) => connect(port, count, async (socket) => {
    await exchange(socket, requestFor('/socket', 'Connection: upgrade\r\nUpgrade: websocket\r\n'));
    await sleep(30);
    socket.write(Buffer.from([0x81, 0x80, 0, 0, 0, 0]));
  }),
  /** As a browser does, ahead of need. */
  connect: (port, count) => connect(port, count, () => {}),
  leave: () => clients.splice(0).forEach((socket) => socket.destroy()),
});
