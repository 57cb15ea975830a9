// Does a little of all that has a Record: it stalls, uses the thread pool and spins, then ends.
'use strict';

const crypto = require('node:crypto');

function renderReport(ms) {
  const end = Date.now() + ms;
  while (Date.now() < end);
}

function pollForNothing(end) {
  if (Date.now() < end) setImmediate(pollForNothing, end);
}

setTimeout(() => renderReport(120), 100);
setTimeout(() => crypto.pbkdf2('word', 'salt', 1000, 32, 'sha256', () => {}), 250);
setTimeout(() => renderReport(80), 300);
setTimeout(() => pollForNothing(Date.now() + Number(process.argv[2] ?? 400)), 450);
