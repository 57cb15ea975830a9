// Greets once it is hung: in `top-level` code, in a timer's `callback`, or in `execSync`.
// The last ends with a line on stdin, and the process then idles.
'use strict';

const { execSync } = require('node:child_process');
const { LIFETIME_MS, greeting, now, say, spin } = require('./protocol');

function hang() {
  say(greeting());
  spin(LIFETIME_MS);
}

function waitForChild() {
  const env = { ...process.env, GREETING: JSON.stringify(greeting()) };
  execSync('echo "$GREETING"; read line', { env, stdio: 'inherit', timeout: LIFETIME_MS });
  say({ returned_ns: now() });
  setTimeout(() => {}, LIFETIME_MS);
}

const place = process.argv[2];
if (place === 'top-level') hang();
// Only after a first poll: a timer that fires before it is still part of start-up.
else setImmediate(() => setTimeout({ callback: hang, execSync: waitForChild }[place], 20));
