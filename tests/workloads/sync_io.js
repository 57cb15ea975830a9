// Does synchronous I/O from known lines, and I/O that leaves the loop free.
'use strict';

const { execFileSync } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const net = require('node:net');
const { serve, sleep, spin } = require('./protocol.js');

// `listen` would load it, and it reads /etc/resolv.conf as it loads.
require('node:dns');

/** Gives `value`, and notes the caller's line under `name`. */
function at(lines, name, value) {
  lines[name] ??= Number(new Error().stack.split('\n')[2].match(/:(\d+):\d+\)?$/)[1]);
  return value;
}

serve({
  async block(times) {
    const lines = {};
    for (let i = 0; i < Number(times); i++) {
      fs.readFileSync(at(lines, 'read', __filename), 'utf8');
      fs.existsSync(at(lines, 'first', '/nowhere/first'));
      fs.existsSync(at(lines, 'second', '/nowhere/second'));
      fs.readdirSync(at(lines, 'list', __dirname));
      if (i % 50 === 0) await sleep(1);
    }
    execFileSync(at(lines, 'child', '/bin/true'));
    return lines;
  },

  async flow() {
    await fs.promises.readFile(__filename);
    const server = net.createServer((socket) => socket.end('hello')).listen(0, '127.0.0.1');
    await once(server, 'listening');
    await once(net.connect(server.address().port, '127.0.0.1').resume(), 'close');
    server.close();
    process.memoryUsage();
    console.log('{}');
  },

  /** Keeps the CPU busy in one stretch, and gives the time that the thread ran for. */
  crunch(ms) {
    const ran = () => Number(fs.readFileSync('/proc/thread-self/schedstat', 'utf8').split(' ')[0]);
    const before = ran();
    return { ...spin(Number(ms)), cpu_ns: ran() - before };
  },
});
