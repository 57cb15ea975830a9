// A Node server that can spin on setImmediate, or use it well.
'use strict';

const http = require('node:http');
const { now, serve, spin } = require('./protocol');

function reschedule() {
  setImmediate(reschedule);
}

serve({
  chain() {
    reschedule();
  },

  work() {
    setInterval(() => spin(2), 4);
  },

  async slices(ms) {
    for (const end = now() + ms * 1e6; now() < end; ) {
      spin(5);
      await new Promise(setImmediate);
    }
  },

  async listen() {
    const server = http.createServer((request, response) => response.end('hello'));
    await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve));
    return { port: server.address().port };
  },
});
