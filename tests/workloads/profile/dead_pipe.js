// Its crash handler logs to stderr, whose reader has gone. Each failed write is a new crash.
'use strict';

const { spawn } = require('node:child_process');
const { LIFETIME_MS, greeting, say, serve } = require('../protocol.js');

if (process.argv[2] === 'service') {
  process.on('uncaughtException', function reportCrash(error) {
    console.error('crash:', error);
  });
  serve({});
  setInterval(() => console.error('GET / 200'), 100);
} else {
  const service = spawn(process.execPath, [__filename, 'service'], { timeout: LIFETIME_MS, killSignal: 'SIGKILL' });
  service.stdout.once('data', () => {
    service.stderr.destroy();
    say({ ...greeting(), pid: service.pid });
  });
}
