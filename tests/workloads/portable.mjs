// A server for Bun and Deno. Each line on stdin blocks its loop for that many milliseconds. With
// the argument `hung`, it blocks for good as soon as it has greeted.
import { writeSync } from 'node:fs';
import { createServer } from 'node:http';
import process from 'node:process';
import { createInterface } from 'node:readline';

const say = (answer) => writeSync(1, `${JSON.stringify(answer)}\n`);

function block(ms) {
  const start = performance.now();
  while (performance.now() < start + ms);
  return Math.round((performance.now() - start) * 1e6);
}

const server = createServer((_, response) => response.end('ok'));
server.listen(0, '127.0.0.1', () => {
  setInterval(() => fetch(`http://127.0.0.1:${server.address().port}`).then((it) => it.text()), 100);
  const lines = createInterface({ input: process.stdin });
  lines.on('line', (ms) => say({ duration_ns: block(Number(ms)) }));
  lines.on('close', () => process.exit(0));
  setTimeout(() => process.exit(1), 120_000);
  // The first request loads much code.
  setTimeout(() => {
    say({ pid: process.pid, version: process.versions.bun ?? process.versions.deno });
    if (process.argv[2] === 'hung') block(100_000);
  }, 500);
});
