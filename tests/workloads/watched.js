// A Node service for the daemon to find. It blocks, hangs, forks and renames itself on command.
'use strict';

const { fork } = require('node:child_process');
const { once } = require('node:events');
const { stat } = require('node:fs/promises');
const { LIFETIME_MS, measure, serve } = require('./protocol');

function hog(ms) {
  for (const end = Date.now() + ms; Date.now() <= end; );
}

serve({
  block: (ms) => measure(() => hog(Number(ms))),
  stat: () => stat(__filename).then(() => ({})),
  hang: () => hog(LIFETIME_MS),
  title(name) {
    process.title = name;
  },
  async fork() {
    const child = fork(__filename, { silent: true });
    await once(child.stdout, 'data');
    return { pid: child.pid };
  },
});
