// An HTTP server on loopback that does a little work every 100 ms, and has used its thread pool.
// It prints a line once it listens, and ends when its stdin closes.
const fs = require('node:fs');
const http = require('node:http');

const state = Array.from({ length: 20 }, (_, id) => ({ id, name: `item ${id}` }));
setInterval(() => JSON.parse(JSON.stringify(state)), 100);
process.stdin.on('end', () => process.exit()).resume();
fs.stat(__filename, () => {
  http
    .createServer((request, response) => response.end('hello\n'))
    .listen(0, '127.0.0.1', () => console.log('listening'));
});
