// Serves a build of report.ts, whose path is the first argument.
'use strict';

const { measure, serve, sleep } = require('./protocol');

const report = require(process.argv[2]);

serve({
  async block(ms) {
    await sleep(5);
    return measure(() => report.handle(Number(ms)));
  },
  become(id) {
    process.setgroups([]);
    process.setgid(Number(id));
    process.setuid(Number(id));
  },
});
