// Usage: servers.js main|worker|cluster NAME...
// Runs those of frameworks.js in one loop. A folder with key.pem and cert.pem is in TLS.
'use strict';

const cluster = require('node:cluster');
const { once } = require('node:events');
const fs = require('node:fs');
const { Worker, isMainThread, parentPort } = require('node:worker_threads');
const { serve } = require('../protocol');

const [place, ...names] = process.argv.slice(2);

async function start() {
  const read = (name) => fs.readFileSync(`${process.env.TLS}/${name}.pem`);
  const servers = {};
  for (const name of names) {
    const made = await require('./frameworks')[name]({ key: read('key'), cert: read('cert') });
    for (const { server, ...about } of [made].flat()) {
      // In a cluster, servers that ask for the same port share one.
      const host = `127.0.0.${names.indexOf(name) + 1}`;
      if (!server.listening) await once(server.listen(0, host), 'listening');
      servers[about.name ?? name] = { path: '/ID', protocol: 'http', host, port: server.address().port, ...about };
    }
  }
  return { servers, tid: Number(fs.readlinkSync('/proc/thread-self').split('/')[2]) };
}

if (place === 'cluster' && cluster.isPrimary) {
  cluster.fork().on('exit', () => process.exit(0));
} else if (!isMainThread) {
  start().then((about) => parentPort.postMessage(about));
} else {
  const inWorker = async () => (await once(new Worker(__filename, { argv: [place, ...names] }), 'message'))[0];
  (place === 'worker' ? inWorker() : start()).then((about) => serve({ about: () => about }));
}
