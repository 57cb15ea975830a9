// An HTTP server that can also fork, start workers and exec without pause. It ends at once, with
// status 1, if any of that fails.
'use strict';

const { execFile } = require('node:child_process');
const { once } = require('node:events');
const http = require('node:http');
const { promisify } = require('node:util');
const { Worker } = require('node:worker_threads');
const { serve, sleep } = require('./protocol');

const deeds = {
  fork: () => promisify(execFile)('/bin/true'),
  async worker() {
    const [status] = await once(new Worker('setImmediate(() => {})', { eval: true }), 'exit');
    if (status !== 0) throw new Error(`a worker ended with ${status}`);
  },
};
let done = 0;

serve({
  async listen() {
    const server = http.createServer({ keepAliveTimeout: 0 }, (request, response) => {
      // Now and then a stretch is long enough for its stack to be taken.
      if (request.url.endsWith('00')) for (const end = Date.now() + 15; Date.now() < end; );
      response.end(`${request.url}\n`);
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    return { port: server.address().port };
  },

  repeat(deed, pause) {
    (async () => {
      for (; ; done++) {
        await deeds[deed]();
        await sleep(Number(pause));
      }
    })();
  },

  done: () => ({ done }),

  /** Its answer is the new program's greeting. */
  exec: () => process.execve(process.execPath, process.argv),
});
